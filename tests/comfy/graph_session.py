"""Talks to graph_driver.c."""

import json
import subprocess
from dataclasses import dataclass

import numpy as np
import pictures
from graph_cases import Link, graph_of, saved


@dataclass
class Answer:
    status: int
    error: str
    events: list
    refusal: dict | None = None
    report: dict | None = None
    object_info: dict | None = None
    failed: list | None = None

    def told(self, kind):
        return [event[1:] for event in self.events if event[0] == kind]

    def faults(self):
        """The types of each node's errors."""
        return {
            node: [error["type"] for error in found["errors"]]
            for node, found in self.refusal["node_errors"].items()
        }


class Session:
    def __init__(self, bin_dir, folder, **options):
        self.folder = folder
        command = [
            bin_dir.parent / "tests/bin/graph_driver",
            folder,
            json.dumps({"device": "cpu", "precision": "f32"} | options),
        ]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0

    def ask(self, graph, action="run", **options):
        """`graph` is an output node, a dictionary of nodes, or their text."""
        graph = graph_of(graph) if isinstance(graph, Link) else graph
        text = json.dumps(graph) if isinstance(graph, dict) else graph
        print(json.dumps({"action": action, "graph": text} | options), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        return Answer(
            **{
                key: json.loads(v) if key in ("refusal", "report", "object_info") else v
                for key, v in answer.items()
            }
        )

    def run(self, graph, **options):
        answer = self.ask(graph, **options)
        assert answer.status == 0, answer.error
        assert answer.report["allocations_while_sampling"] == 0
        return answer

    def paths(self, answer):
        files = [
            file for _, output in answer.told("executed") for listed in output.values() for file in listed
        ]
        return [self.folder / file["type"] / file["subfolder"] / file["filename"] for file in files]

    def draw(self, images):
        """A batch's pictures, from the top down."""
        return np.concatenate([pictures.read(path) for path in self.paths(self.run(saved(images)))])
