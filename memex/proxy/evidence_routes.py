"""Routes for traces."""

from fastapi import APIRouter

from memex.proxy.access import Data
from memex.proxy.admin import Json
from memex.proxy.evidence import detail
from memex.store import traces

router = APIRouter()


@router.get("/memex/v1/requests/{request_id}")
def trace(access: Data, request_id: str, picture: bool = False) -> Json:
    archive = access.services.archive
    access.services.recorder.settle()
    record = access.find(lambda tenant: traces.find(archive.log, tenant, request_id))
    return Json(detail.describe(archive, record, picture=picture))
