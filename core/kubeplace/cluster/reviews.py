"""Asking the API server whose token this is, and what they may do."""

from kubeplace.api.names import Json
from kubeplace.cluster.client import Client


def bearer(authorization: str) -> str:
    scheme, _, token = authorization.partition(" ")
    return token if scheme.lower() == "bearer" else ""


async def user_of(client: Client, token: str) -> Json | None:
    """The user, as a SubjectAccessReview names one. None if the token is not valid."""
    if not token or not token.isascii():
        return None
    review = await client.create("/apis/authentication.k8s.io/v1/tokenreviews", {"spec": {"token": token}})
    if not review["status"].get("authenticated"):
        return None
    user = review["status"]["user"]
    return {"user": user["username"]} | {key: user[key] for key in ("uid", "groups", "extra") if key in user}


async def permits(client: Client, user: Json, attributes: Json) -> bool:
    review = await client.create(
        "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": user | attributes}
    )
    return bool(review["status"]["allowed"])
