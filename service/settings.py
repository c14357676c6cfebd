"""How a server is run. The limits on a request are in `limits`."""

from typing import Annotated

from pydantic import Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DESCENT_", env_ignore_empty=True, allow_inf_nan=False)

    api_key: SecretStr | None = Field(None, description="Bearer token that callers must send")
    cors_origins: Annotated[list[str], NoDecode] = Field([], description="Origins that may call, split by commas")
    slots: int = Field(2, gt=0, description="Heavy requests that a worker runs at once")
    queue_length: int = Field(16, ge=0, description="Heavy requests that may wait for a slot")
    queue_seconds: float = Field(2, gt=0, description="How long one waits before it gets a 503")
    buffer_bytes: int = Field(160 * 2**20, gt=0, description="Large bodies and answers that a worker holds at once")
    cache_bytes: int = Field(32 * 2**20, ge=0, description="Compiled formulas that a worker keeps")

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value


SETTINGS = Settings()
