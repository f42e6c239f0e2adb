"""Have a real Prometheus scrape a job of two ranks: metrics.py FLOODMARK FOLDER."""

import json
import subprocess
import sys
import urllib.error
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from common import build, free_port, report, wait_for

OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def get(port: int, path: str) -> str | None:
    try:
        with OPENER.open(f"http://127.0.0.1:{port}{path}", timeout=10) as response:
            return str(response.read().decode())
    except urllib.error.URLError:
        return None


def by_rank(port: int, query: str) -> dict[int, int]:
    answer = get(port, "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
    results = json.loads(answer)["data"]["result"] if answer else []
    return {int(found["metric"]["rank"]): int(found["value"][1]) for found in results}


def start_prometheus(folder: Path, port: int, target: int) -> subprocess.Popen[bytes]:
    scraped = {"job_name": "train", "static_configs": [{"targets": [f"127.0.0.1:{target}"]}]}
    settings = folder / "prometheus.yml"
    settings.write_text(
        json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [scraped]})
    )
    options = [f"--config.file={settings}", f"--storage.tsdb.path={folder}/series"]
    listen = f"--web.listen-address=127.0.0.1:{port}"
    return subprocess.Popen(["prometheus", *options, listen], stderr=subprocess.DEVNULL)


def heaps(found: Any, figure: str) -> dict[int, int]:
    pools = [pool for pool in found["pools"] if pool["name"] == "heap"]
    figures = {found["processes"][pool["process"]]["rank"]: pool[figure] for pool in pools}
    return {rank: value for rank, value in figures.items() if rank is not None}


def main() -> None:
    floodmark, folder = sys.argv[1], Path(sys.argv[2])
    ours, theirs, path = free_port(), free_port(), folder / "scraped.fmk"
    # Each rank does all its work, and then stays until its input closes.
    rank = f"{build('rank', folder)} 40 leak 1 <&3"
    script = f"exec 3<&0; for r in 0 1; do RANK=$r WORLD_SIZE=2 WAIT=1 {rank} & done; wait"
    command = [floodmark, "run", "-q", "-o", str(path), "--metrics", str(ours), "sh", "-c", script]
    job = subprocess.Popen(command, stdin=subprocess.PIPE)
    prometheus = start_prometheus(folder, theirs, ours)
    try:
        own = '{pool="heap",device="cpu",process="rank"}'
        frees = {0: 40 * 101, 1: 40 * 101}
        wait_for("a scrape", lambda: by_rank(theirs, f"floodmark_frees_total{own}") == frees)
        names = {"peak_bytes": "peak_bytes", "end_bytes": "live_bytes"}
        names["allocations"] = "allocations_total"
        seen = {key: by_rank(theirs, f"floodmark_{name}{own}") for key, name in names.items()}
        text = get(ours, "/metrics")
        assert text
        subprocess.run(["promtool", "check", "metrics"], input=text, text=True, check=True)
    finally:
        job.communicate()
        prometheus.terminate()
        prometheus.wait()

    assert seen["end_bytes"] == {0: 10 << 20, 1: (10 << 20) + 40 * (256 << 10)}, seen
    found = report(floodmark, path)
    assert seen == {figure: heaps(found, figure) for figure in seen}, seen
    print(f"Prometheus has the report's figures, and promtool accepts the text: {seen}")


if __name__ == "__main__":
    main()
