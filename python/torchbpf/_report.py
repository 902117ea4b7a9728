from __future__ import annotations

import contextlib
import os
from typing import Any, Literal, NoReturn, Union

from ._errors import Error
from .schema import Gap, ReportFields

AnyPath = Union[str, "os.PathLike[str]"]


class Report(ReportFields):
    """What torchbpf makes of a job. It prints as the text, and shows as the page in a notebook."""

    __module__ = "torchbpf"

    def __init__(self, data: dict[str, Any], snapshot: bytes = b"") -> None:
        super().__init__({name: value for name, value in data.items() if name not in ("text", "html")})
        self.text: str = data["text"]
        self.html: str = data["html"]
        self._snapshot = snapshot

    @property
    def hiding_gaps(self) -> list[Gap]:
        """The gaps that could hide a hang."""
        return [gap for gap in self.gaps if gap.could_hide_finding]

    @property
    def status(self) -> Literal[0, 1, 3]:
        """The command's exit status: 1 with a finding, or else 3 with a gap that could hide one."""
        return 1 if self.findings else 3 if self.hiding_gaps else 0

    @property
    def healthy(self) -> bool:
        """There is no finding, nothing could hide one, and the job moves or waits for new work."""
        return self.status == 0 and self.progress.state != "still" and not self.job_ended and not self.exits

    def save(self, path: AnyPath) -> None:
        """Writes the page to NAME.html, the text to NAME.txt, and to any other name the snapshot, for `analyze`."""
        import gzip
        import tempfile

        name = os.path.expanduser(path)
        suffix = os.path.splitext(name)[1].lower()
        pages = {".html": self.html, ".htm": self.html, ".txt": self.text}
        if suffix not in pages and not self._snapshot:
            raise Error("only a report of inspect() or slow() has a snapshot. Save this one as NAME.html or NAME.txt.")
        data = pages[suffix].encode() if suffix in pages else self._snapshot
        temporary = ""
        try:
            # It is private, as it quotes the job, and it replaces a file only once it is whole.
            descriptor, temporary = tempfile.mkstemp(prefix=".torchbpf-", dir=os.path.dirname(name) or ".")
            with open(descriptor, "wb") as file:
                file.write(gzip.compress(data) if suffix == ".gz" else data)
            if os.path.exists(name) and not os.path.isfile(name):
                raise OSError(0, "it is not a file")
            os.replace(temporary, name)
        except OSError as error:
            with contextlib.suppress(OSError):
                os.unlink(temporary)
            raise Error(f"cannot write {name}: {error.strerror}. Give another file.") from error

    def __str__(self) -> str:
        return self.text.rstrip("\n")

    def __repr__(self) -> str:
        said: list[str] = [finding.kind for finding in self.findings]
        said = said or ["job ended" if self.job_ended else self.progress.state]
        said += [f"could not see: {code}" for code in sorted({gap.code for gap in self.hiding_gaps})]
        return f"<torchbpf.Report: {', '.join(said)}>"

    def __bool__(self) -> NoReturn:
        raise TypeError("a report is neither true nor false. Ask for its `healthy` or its `findings`.")

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        from html import escape

        # A frame without an origin keeps the page's styles and scripts away from the notebook.
        style = "width: 100%; height: 640px; border: 0; resize: vertical"
        return (
            f'<iframe title="torchbpf" sandbox="allow-scripts" style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )
