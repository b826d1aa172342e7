"""A simulated working folder, and an agent that works in it from memory with Claude Code's or Codex's tools."""

import json
import random

from tests.support.pager import call, reply, user

ROOT = "/work/shop"
PATHS = ("settings.py", "billing/settings.py", "billing/tax.py", "orders.py", "stock/levels.py")
NO_MATCH = ("<tool_use_error>String to replace not found in file.</tool_use_error>", "Texte introuvable.", "Нет.")


class Workdir:
    """`files` is the truth after the newest of `messages`. `mishaps` is how often something goes wrong or unseen."""

    def __init__(self, seed, mishaps=0.3, functions=10):
        self.rng, self.mishaps, self._count = random.Random(seed), mishaps, 0
        self.codex = seed % 2
        self.files = {path: "".join(self._function() for _ in range(functions)) for path in PATHS}
        self.committed, self.messages, self.current = dict(self.files), user("Rework the shop's limits."), PATHS[0]

    def step(self):
        """Add one step, or a reply and the user's next message."""
        rng = self.rng
        if rng.random() < 0.15:
            self.current = rng.choice(PATHS)
            return self._add(self._read())
        if self.current not in self.files:
            return self._add(self._write())
        usual = [self._read, self._edit, self._edit, self._edit, self._test, self._test, self._talk]
        unusual = [self._failed_edit, self._odd_edit, self._rename, self._sed, self._script, self._git, self._write]
        return self._add(rng.choice(unusual if rng.random() < self.mishaps else usual)())

    def _add(self, messages):
        self.messages += messages

    def _function(self):
        self._count += 1
        n = self._count
        return (
            f"def limit_{n}(shop_config):\n    most = shop_config.get('most_{n}', {n})\n    return most * rate_{n}\n\n"
        )

    def _shell(self, command, output="", code=0):
        if self.codex:
            frame = f"Chunk ID: 1\nWall time: 0.1 seconds\nProcess exited with code {code}\nOutput:\n{output}"
            return call("exec_command", {"cmd": command, "workdir": ROOT}, frame)
        return call("Bash", {"command": command}, f"Exit code {code}\n{output}" if code else output, bool(code))

    def _read(self):
        lines = self.files.get(self.current, "").splitlines()
        if not lines:
            return call("Read", {"file_path": f"{ROOT}/{self.current}"}, "File does not exist.")
        first = self.rng.choice([1, 1, self.rng.randint(1, len(lines))])
        part = lines[first - 1 : first - 1 + (count := self.rng.choice([12, 400]))]
        if self.codex:
            return self._shell(f"sed -n '{first},{first + count - 1}p' {self.current}", "\n".join(part) + "\n")
        text = "".join(f"{n:6}→{line}\n" for n, line in enumerate(part, first))
        return call("Read", {"file_path": f"{ROOT}/{self.current}", "offset": first, "limit": count}, text)

    def _change(self, result=None, failed=None, made=True):
        old = self.rng.choice(self.files[self.current].split("\n\n")[:-1]) + "\n"
        new = self._function()[:-1] + self.rng.choice(["", "\n" + self._function()[:-1]])
        self.files[self.current] = self.files[self.current].replace(old, new) if made else self.files[self.current]
        if self.codex:
            hunk = "".join(f"{sign}{line}\n" for sign, text in (("-", old), ("+", new)) for line in text.splitlines())
            done = json.dumps({"output": "Success. Updated the following files:", "metadata": {"exit_code": 0}})
            return call(
                "apply_patch",
                f"*** Begin Patch\n*** Update File: {self.current}\n@@\n{hunk}*** End Patch",
                result or done,
            )
        given = {"file_path": f"{ROOT}/{self.current}", "old_string": old, "new_string": new}
        return call("Edit", given, result or "The file has been updated successfully.", failed, "I raise this limit.")

    def _edit(self):
        return self._change()

    def _failed_edit(self):
        refusal = "The user doesn't want to proceed with this tool use."
        return self._change(self.rng.choice((*NO_MATCH, refusal)), self.rng.choice([None, True]), made=False)

    def _odd_edit(self):
        return self._change(self.rng.choice(["Modifié.", "完成"]))

    def _rename(self):
        old, new = (
            ("shop_config", "options") if "shop_config" in self.files[self.current] else ("options", "shop_config")
        )
        self.files[self.current] = self.files[self.current].replace(old, new)
        given = {"file_path": f"{ROOT}/{self.current}", "old_string": old, "new_string": new, "replace_all": True}
        return call("Edit", given, "Replaced 9 occurrences.")

    def _write(self):
        text = self.files[self.current] = "".join(self._function() for _ in range(4))
        if self.rng.random() < 0.5:
            return self._shell(f"cat > {self.current} <<'EOF'\n{text}EOF")
        return call(
            "Write", {"file_path": f"{ROOT}/{self.current}", "content": text}, "File created successfully at: x"
        )

    def _sed(self):
        self.files[self.current] = self.files[self.current].replace("most *", "most * 2 *")
        folder, _, name = self.current.rpartition("/")
        commands = (
            f"sed -i 's/most \\*/most * 2 */' {self.current}",
            f"cd {folder or '.'} && perl -pi -e 's/most \\*/most * 2 */' {name}",
            f"for f in {self.current}; do sed -i -e 's/most \\*/most * 2 */' $f; done",
            f"python3 -c \"p = '{self.current}'; t = open(p).read(); "
            "open(p, 'w').write(t.replace('most *', 'most * 2 *'))\"",
        )
        return self._shell(self.rng.choice(commands))

    def _script(self):
        self.files = {path: text.replace("return most", "return +most") for path, text in self.files.items()}
        return self._shell(
            *self.rng.choice([("./migrate.sh",), ("make generate", "Oops", 2), ("black .",), ("ruff check --fix",)])
        )

    def _git(self):
        kind = self.rng.randrange(5)
        if kind == 0:
            self.committed = dict(self.files)
            return self._shell("git add -A && git commit -m 'Raise the limits'")
        if kind == 1:
            del self.files[self.current]
            return self._shell(self.rng.choice([f"rm {self.current}", f"git mv {self.current} attic/"]))
        if kind == 2 and self.current in self.committed:
            self.files[self.current] = self.committed[self.current]
            return self._shell(f"git checkout -- {self.current}")
        self.files = dict(self.committed)
        return self._shell(self.rng.choice(["git reset --hard", "git checkout .", "git stash", "git rebase --abort"]))

    def _test(self):
        return self._shell("pytest -q 2>&1 | tail -80", "".join(f"tests/test_{n}.py ....\n" for n in range(70)))

    def _talk(self):
        return [
            *reply(f"That part is done ({self._count}). Shall I go on?"),
            *user(f"Yes, and see to case {self._count}."),
        ]
