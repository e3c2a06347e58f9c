import asyncio

from kubeplace.cluster.client import ClusterError
from kubeplace.cluster.uninstall import drop_finalizers


def test_without_the_crds_there_is_no_finalizer_to_remove():
    class WithoutCrds:
        def open(self, *_, **__):
            raise ClusterError(404, "the server could not find the requested resource")

    assert asyncio.run(drop_finalizers(WithoutCrds())) == 0
