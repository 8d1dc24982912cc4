"""Takes one turn in `codex app-server`, as an editor does, and puts its dialogs to the person.

Usage: `drive_codex.py FOLDER CODEX PROMPT`. `codex exec` would not do, for it has no user to ask.
"""

import json
import subprocess
import sys
from pathlib import Path

import person
import records


class AppServer:
    def __init__(self, process: subprocess.Popen, folder: Path) -> None:
        self.process = process
        self.folder = folder

    def send(self, message: dict) -> None:
        self.process.stdin.write(json.dumps(message) + "\n")
        self.process.stdin.flush()

    def receive(self) -> dict:
        """The next message that is not a dialog."""
        for line in self.process.stdout:
            message = json.loads(line)
            if message.get("method") != "mcpServer/elicitation/request":
                return message
            self.answer(message)
        sys.exit("Codex ended before its turn did")

    def answer(self, dialog: dict) -> None:
        text = dialog["params"]["message"]
        # Codex uses the same dialog for its own approval of a call, and marks it.
        is_own = "codex_approval_kind" in (dialog["params"].get("_meta") or {})
        records.append(self.folder / person.DIALOGS, {"text": text, "is_own": is_own})
        result = {"action": person.decide(self.folder, text), "content": {}}
        self.send({"id": dialog["id"], "result": result})

    def request(self, method: str, params: dict) -> dict:
        self.send({"id": method, "method": method, "params": params})
        while (message := self.receive()).get("id") != method:
            pass
        if "error" in message:
            sys.exit(f"Codex refused {method}: {message['error']}")
        return message["result"]

    def wait_for(self, method: str) -> dict:
        while (message := self.receive()).get("method") != method:
            pass
        return message["params"]


def main(folder: Path, codex: str, prompt: str) -> None:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([codex, "app-server"], text=True, **pipes) as process:
        app = AppServer(process, folder)
        app.request("initialize", {"clientInfo": {"name": "mcplane-hosts", "version": "1"}})
        app.send({"method": "initialized"})
        settings = {"cwd": str(Path.cwd()), "approvalPolicy": "on-request"}
        thread = app.request("thread/start", settings)["thread"]["id"]
        app.request("turn/start", {"threadId": thread, "input": [{"type": "text", "text": prompt}]})
        turn = app.wait_for("turn/completed")["turn"]
        process.communicate()
    if turn["status"] != "completed":
        sys.exit(f"The turn failed: {turn}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3])
