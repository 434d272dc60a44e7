"""The page, its modules and its data as one file that loads nothing else."""

import gzip
from base64 import b64encode
from hashlib import sha256
from pathlib import Path

import msgspec

from agent.view.timeline import Document

STATIC = Path(__file__).parent / "static"
_ASSET_LINKS = '<link rel="stylesheet" href="page.css"><script type="module" src="live.js"></script>'


def build_report_html(report: Document) -> str:
    modules = {
        path.name: _encode_data_url(path) for path in sorted(STATIC.glob("*.js")) if path.name != "live.js"
    }
    imports = msgspec.json.encode({"imports": modules}).decode()
    style = (STATIC / "page.css").read_text(encoding="utf-8")
    start = 'import "report.js";'
    policy = (
        f"default-src 'none'; script-src data: {_compute_csp_hash(imports)} {_compute_csp_hash(start)}; "
        f"style-src {_compute_csp_hash(style)}; img-src data:; base-uri 'none'; form-action 'none'"
    )
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{style}</style>'
        f'<script type="importmap">{imports}</script><script type="module">{start}</script>'
        f'<script type="application/gzip" id="report">{_compress_report(report)}</script>'
    )
    return (STATIC / "index.html").read_text(encoding="utf-8").replace(_ASSET_LINKS, head)


def _encode_data_url(module: Path) -> str:
    """A data URL cannot resolve relative imports, so they become the import map's bare specifiers."""
    source = module.read_bytes().replace(b'from "./', b'from "')
    return f"data:text/javascript;charset=utf-8;base64,{b64encode(source).decode()}"


def _compress_report(report: Document) -> str:
    """Detail samples are highly redundant. In base64, no user text can close the enclosing element."""
    return b64encode(gzip.compress(msgspec.json.encode(report), 6, mtime=0)).decode()


def _compute_csp_hash(text: str) -> str:
    return f"'sha256-{b64encode(sha256(text.encode()).digest()).decode()}'"
