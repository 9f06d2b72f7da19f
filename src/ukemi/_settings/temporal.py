"""The `[temporal]` table: with it, workers run tasks on Temporal."""

from __future__ import annotations

from typing import Annotated, Self

from pydantic import Field, field_validator, model_validator

from ukemi._settings.section import Section

Name = Annotated[str, Field(min_length=1, max_length=200)]


class Temporal(Section):
    address: str
    namespace: Name = "default"
    task_queue: Name = "ukemi"
    api_key_env: str | None = None
    tls: bool | None = None  # None: on if there is an API key or a certificate
    tls_ca_file: str | None = None
    tls_cert_file: str | None = None
    tls_key_file: str | None = None

    @field_validator("address")
    @classmethod
    def _host_and_port(cls, address: str) -> str:
        host, _, port = address.rpartition(":")
        if not (host and port.isdecimal()) or any(mark in host for mark in "/@ "):
            raise ValueError("expected host:port, such as 127.0.0.1:7233")
        return address

    @model_validator(mode="after")
    def _whole_certificate(self) -> Self:
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise ValueError("tls_cert_file and tls_key_file go together")
        if self.tls is False and (self.tls_ca_file or self.tls_cert_file):
            raise ValueError("tls is false, so the tls_ files would not be used")
        return self
