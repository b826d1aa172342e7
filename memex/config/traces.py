"""Settings for traces and the ledger."""

from importlib.metadata import PackageNotFoundError, version

from pydantic import Field, field_validator

from memex.config.fields import Section


class TraceSettings(Section):
    """The `traces:` block."""

    retention_days: float = Field(30, ge=0, allow_inf_nan=False)
    """Older traces are deleted, and their ledger lines with them. 0 keeps none."""
    otlp_endpoint: str | None = Field(None, pattern=r"^https?://\S+$")
    """An OpenTelemetry collector that takes OTLP over HTTP. It gets a span for each request."""

    @field_validator("otlp_endpoint")
    @classmethod
    def _has_exporter(cls, endpoint: str | None) -> str | None:
        try:
            if endpoint:
                version("opentelemetry-exporter-otlp-proto-http")
        except PackageNotFoundError:
            raise ValueError("this needs OpenTelemetry: install Memex with its extra [otel]") from None
        return endpoint
