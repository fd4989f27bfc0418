"""The body and the error of the routes that act on one loaded model."""

from orchestrator.api.http.bodies import RequestFields
from orchestrator.errors import UnknownModel


class NamedModel(RequestFields):
    model: str


class ModelNotLoaded(UnknownModel):
    code = "model_not_loaded"
