"""How a server is run. The limits on a request are in `limits`."""

from typing import Annotated

from pydantic import AnyUrl, Field, SecretStr, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="DESCENT_", env_ignore_empty=True, allow_inf_nan=False)

    api_key: SecretStr | None = Field(None, description="Bearer token that callers must send")
    cors_origins: Annotated[list[str], NoDecode] = Field([], description="Origins that may call, split by commas")
    root_path: str = Field("", pattern=r"^(/[\w.~-]+)*/?$", description="The path prefix that a proxy serves it under")
    slots: int = Field(2, gt=0, description="Heavy requests that a worker runs at once")
    queue_seconds: float = Field(2, gt=0, description="How long one waits for a slot before it gets a 503")
    buffer_bytes: int = Field(160 * 2**20, gt=0, description="Bodies and answers that a worker holds at once")
    cache_bytes: int = Field(32 * 2**20, ge=0, description="Compiled formulas that a worker keeps")
    machine_code: bool = Field(True, description="Whether long loops are compiled to machine code")

    @field_validator("cors_origins", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        return value.replace(",", " ").split() if isinstance(value, str) else value

    @field_validator("cors_origins")
    @classmethod
    def _as_browsers_send(cls, origins: list[str]) -> list[str]:
        return [origin if origin in ("*", "null") else _origin(origin) for origin in origins]

    @field_validator("root_path")
    @classmethod
    def _without_last_slash(cls, path: str) -> str:
        return path.rstrip("/")


def _origin(text: str) -> str:
    """In lower case, and without a default port or a last slash. Any other spelling would never match."""
    url = AnyUrl(text) if "://" in text else None
    if not url or "*" in text or url.path not in (None, "/") or url.username or url.query or url.fragment:
        raise ValueError(f"{text} is not an origin. Give a scheme and a host with no path, such as https://example.org")
    return str(url).rstrip("/")


SETTINGS = Settings()
