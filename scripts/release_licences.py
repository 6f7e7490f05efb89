"""Print the licences of the crates that are linked into the wheel and the command."""

import json
import subprocess
from collections import defaultdict
from pathlib import Path

NOTICES = ("LICEN", "COPYING", "COPYRIGHT", "NOTICE")


def cargo(*arguments: str) -> str:
    return subprocess.check_output(["cargo", *arguments, "--locked"], text=True)


def main() -> None:
    # The wheel's package depends on the command's.
    tree = cargo("tree", "-pkernspan-python", "-enormal,no-proc-macro", "--prefix=none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    users = defaultdict(list)
    print(
        "kernspan contains these crates. Their notices follow, with each licence that they offer.\n"
    )
    for package in json.loads(cargo("metadata", "--format-version=1"))["packages"]:
        name = f"{package['name']} v{package['version']}"
        if package["source"] and name in linked:
            print(f"{name}: {package['license']}")
            # A crate may keep the notice of a C library beside that library's source.
            for file in sorted(Path(package["manifest_path"]).parent.rglob("*")):
                if file.name.upper().startswith(NOTICES) and file.is_file():
                    users[file.read_text(errors="replace").strip()].append(name)
    for text, names in users.items():
        print(f"\n{'=' * 80}\n{', '.join(dict.fromkeys(names))}\n\n{text}")


if __name__ == "__main__":
    main()
