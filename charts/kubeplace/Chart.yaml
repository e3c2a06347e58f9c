apiVersion: v2
name: kubeplace
description: Places pods on nodes and on the individual GPUs and FPGAs inside them
type: application
version: 0.1.0
appVersion: 0.1.0
# The -0 admits versions such as v1.31.4-eks-abc.
kubeVersion: ">=1.29.0-0"
keywords: [scheduler, gpu, fpga, placement]
