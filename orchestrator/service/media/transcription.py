"""Speech to text."""

from dataclasses import dataclass

from backends.protocol import worker_pb2 as pb
from orchestrator.config.catalog import Model
from orchestrator.notice import Notice, NoticeCode
from orchestrator.pool.worker.client import Worker
from orchestrator.service.media.notices import with_model_notices
from orchestrator.service.service import Service
from orchestrator.service.tasks import TRANSCRIBE

MAX_SECONDS = 3600
NO_SPEECH = Notice(
    NoticeCode.NO_SPEECH,
    "No speech was heard, so the text is empty. Check the recording and its volume.",
)


@dataclass(frozen=True)
class Transcription:
    transcript: pb.Transcript
    translated: bool
    notices: list[Notice]

    @property
    def text(self) -> str:
        return "".join(segment.text for segment in self.transcript.segments).strip()


async def transcribe(
    service: Service, name: str, asked: pb.TranscribeRequest, notices: list[Notice]
) -> Transcription:
    """The model's YAML fills in what `asked` leaves unset."""

    async def work(model: Model, worker: Worker) -> Transcription:
        parameters = model.config.parameters
        request = pb.TranscribeRequest(
            language=parameters.language or "",
            translate=parameters.translate,
            max_seconds=MAX_SECONDS,
        )
        request.MergeFrom(asked)
        transcript = await worker.transcribe(request)
        own = notices if transcript.segments else [*notices, NO_SPEECH]
        return Transcription(transcript, request.translate, with_model_notices(model, worker, own))

    return await service.use(name, TRANSCRIBE, work)
