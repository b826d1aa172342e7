"""Routes for traces."""

from fastapi import APIRouter

from memex.proxy.access import Data
from memex.proxy.admin import Json

router = APIRouter()


@router.get("/memex/v1/requests/{request_id}")
def trace(access: Data, request_id: str) -> Json:
    return Json(access.find(lambda tenant: access.services.recorder.trace(tenant, request_id)))
