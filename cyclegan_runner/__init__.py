"""An experiment runner for image-to-image translation."""

from cyclegan_runner._internal.old_names import serve_old_names

__all__ = ["main"]


def main() -> int:
    """Runs the `cyclegan-runner` command on `sys.argv`, and returns its exit status."""
    from cyclegan_runner.__main__ import main as run

    return run()


serve_old_names()
