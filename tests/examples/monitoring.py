"""Prometheus and Alertmanager on loopback, with the checkout example's own configuration but for its ports."""

import subprocess
from contextlib import contextmanager, suppress

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import ROOT, find, free_port, until


class Monitoring:
    def __init__(self, folder, checkout_port, narrows_port):
        self._folder, self._prometheus, self._alertmanager = folder, free_port(), free_port()
        self.url = f"http://127.0.0.1:{self._prometheus}"
        ports = {8101: checkout_port, 8000: narrows_port, 9093: self._alertmanager}
        for file in (ROOT / "examples/checkout").glob("*.yml"):
            text = file.read_text()
            for shipped, ours in ports.items():
                text = text.replace(f"127.0.0.1:{shipped}", f"127.0.0.1:{ours}")
            (folder / file.name).write_text(text)

    def prometheus(self):
        program = find("prometheus", package="prometheus")
        return self._running(program, "prometheus", self._prometheus, "--storage.tsdb.path=series")

    def alertmanager(self, token):
        program = find("prometheus-alertmanager", "alertmanager", package="prometheus-alertmanager")
        (self._folder / "narrows.token").write_text(token)
        flags = ["--storage.path=alerts", "--cluster.listen-address="]
        return self._running(program, "alertmanager", self._alertmanager, *flags)

    def deliveries(self):
        """How many webhooks Alertmanager has sent without an error."""
        metrics = httpx.get(f"http://127.0.0.1:{self._alertmanager}/metrics", timeout=60).text
        totals = {}
        for family in text_string_to_metric_families(metrics):
            for sample in family.samples:
                if sample.labels.get("integration") == "webhook":
                    totals[sample.name] = totals.get(sample.name, 0) + sample.value
        return totals["alertmanager_notifications_total"] - totals["alertmanager_notifications_failed_total"]

    @contextmanager
    def _running(self, program, name, port, *flags):
        command = [program, f"--config.file={name}.yml", f"--web.listen-address=127.0.0.1:{port}", *flags]
        log = self._folder / f"{name}.log"

        def is_ready():
            assert process.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/-/ready").is_success

        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=self._folder, stdout=output, stderr=output)
        try:
            until(is_ready, name)
            yield
        finally:
            process.kill()
            process.wait()
