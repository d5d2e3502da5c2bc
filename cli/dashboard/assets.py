"""visdom's page needs browser files that its package lacks, and is blank without them."""

import html
import logging
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

from apex_mesh.cli.children import Child
from apex_mesh.cli.dashboard.options import Display
from apex_mesh.common.base.errors import ConfigError, import_extra
from apex_mesh.common.base.process import Stop, Timer

log = logging.getLogger(__name__)

NEEDED = "js/plotly-plotly.min.js", "js/layout_bin_packer.js", "css/react-grid-layout-styles.css"
INSTALL = '"setuptools<81" && pip install --no-build-isolation ".[visdom]"'
NOTICE = (
    "visdom cannot draw: its browser files could not be downloaded. On a machine with internet "
    "run scripts/visdom-assets FOLDER, bring that folder here, and give it to --visdom-assets."
)
DOWNLOAD_SECONDS = 45
_DOWNLOAD = "import sys, visdom.server.build as b; b.download_scripts(install_dir=sys.argv[1])"


def _missing(folder: Path) -> list[str]:
    return [name for name in NEEDED if not (folder / name).is_file()]


def check_display(display: Display) -> None:
    if display.url:
        return
    import_extra("visdom", INSTALL, "The dashboard")
    if (assets := display.assets) and (missing := _missing(assets)):
        raise ConfigError(f"{assets} lacks {missing[0]}. scripts/visdom-assets fills it.")


def build_site(folder: Path, assets: Path | None, stop: Stop) -> None:
    """Put the whole page in `folder`, as the package's own may be read-only."""
    import visdom

    shutil.copytree(Path(visdom.__file__).parent / "static", folder)
    if assets or _missing(folder):
        shutil.copytree(assets or _downloaded(stop), folder, dirs_exist_ok=True)
    with (folder / "css" / "style.css").open("a", encoding="utf-8") as style:
        style.write(".js-plot-link-container { display: none }")  # it uploads a plot's data
    if _missing(folder):
        log.warning(NOTICE)
        page = f"<!doctype html><title>apex-mesh</title><p>{html.escape(NOTICE)}</p>"
        (folder / "index.html").write_text(page, encoding="utf-8")


def _downloaded(stop: Stop) -> Path:
    """In a child process, as visdom's download has no time limit."""
    cache = Path.home() / ".cache" / "apex-mesh" / f"visdom-{version('visdom')}"
    if _missing(cache / "static"):
        log.info("Downloading visdom's browser files to %s.", cache)
        (cache / "static").mkdir(parents=True, exist_ok=True)
        child = Child([sys.executable, "-P", "-c", _DOWNLOAD, str(cache)], log.debug, grace=1)
        deadline = Timer(DOWNLOAD_SECONDS)
        while child.exit_status is None and not (stop.requested or deadline.due()):
            stop.sleep(0.1)
        child.stop()
    return cache / "static"
