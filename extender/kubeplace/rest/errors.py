"""Placement's error codes. An `InputError` is a 400 without one."""

from http import HTTPStatus

UNDEFINED = "placement.undefined_code"
CONCURRENT_UPDATE = "placement.concurrent_update"
DUPLICATE_NAME = "placement.duplicate_name"
INVENTORY_IN_USE = "placement.inventory.inuse"
PROVIDER_IN_USE = "placement.resource_provider.inuse"
PROVIDER_IS_PARENT = "placement.resource_provider.cannot_delete_parent"
PROVIDER_NOT_FOUND = "placement.resource_provider.not_found"
DUPLICATE_KEY = "placement.query.duplicate_key"
BAD_VALUE = "placement.query.bad_value"
MISSING_VALUE = "placement.query.missing_value"


class ApiError(Exception):
    def __init__(self, status: int, detail: str, code: str = UNDEFINED) -> None:
        super().__init__(detail)
        self.status, self.code = HTTPStatus(status), code


def not_found(what: str) -> ApiError:
    return ApiError(HTTPStatus.NOT_FOUND, f"there is no {what}")


def conflict(detail: str, code: str = UNDEFINED) -> ApiError:
    return ApiError(HTTPStatus.CONFLICT, detail, code)


def outdated(what: str) -> ApiError:
    return conflict(f"{what} is not at that generation; read it again", CONCURRENT_UPDATE)
