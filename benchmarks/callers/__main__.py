"""python -m benchmarks.callers"""

import json
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import click

from benchmarks.callers import running
from benchmarks.programs import GaveUp, NotInstalled


@click.command()
@click.option("--database", type=click.Choice(["postgresql", "sqlite"]), default="postgresql", show_default=True)
@click.option("--times", type=click.IntRange(1), default=100, show_default=True, help="Of each fault, for each tool.")
@click.option("--lease", type=click.FloatRange(0.5), default=15, show_default=True, help="A lease's seconds.")
def main(database: str, times: int, lease: float) -> None:
    """Kill and race an app's callers. Prints JSON, and exits with 1 unless every count of wrongs is 0."""
    folder = Path(tempfile.mkdtemp(prefix="narrows-callers-"))
    # So that the servers are stopped on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        result = running.run(times, database, lease, folder)
    except (GaveUp, NotInstalled) as error:
        raise click.ClickException(f"{error}\nThe logs are in {folder}.") from None
    counts = {name: len(payments) for name, payments in result.wrong.items()}
    click.echo(json.dumps({**counts, **result.figures}, indent=2))
    if not any(counts.values()):
        shutil.rmtree(folder)
        return
    for name, payments in result.wrong.items():
        if payments:
            click.echo(f"{name}: {payments}", err=True)
    click.echo(f"The ledger and the server's log are in {folder}.", err=True)
    sys.exit(1)


if __name__ == "__main__":
    main()
