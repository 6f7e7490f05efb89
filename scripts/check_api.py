"""Compare a checkout's public interface with the released one.

An interface is a set of lines, each a fact that a user's program can depend on. A
released line that is gone is a break. Tests hold the rest: the names of attributes,
the symbols that libkernspan.so exports, and the forms of the macros.
"""

import argparse
import ast
import html
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import tomllib

RELEASED = Path(__file__).with_name("released-api.txt")
HEADING = "# The released interface, as `scripts/check-api --write` lists it.\n"
# Rust's documentation lists unstable ones too.
AUTO_TRAITS = r"\b(Send|Sync|Unpin|UnwindSafe|RefUnwindSafe) for"


def one_line(text: str) -> str:
    text = re.sub(r"([(<]) ", r"\1", " ".join(text.split()))
    return re.sub(r",? (?=[)>])|,$", "", text)


def rust(documentation: Path) -> Iterator[str]:
    def signatures(part: str) -> Iterator[str]:
        for found in re.findall(r'class="code-header">(.*?)</h[34]>', part, re.DOTALL):
            yield signature(found)

    def signature(markup: str) -> str:
        text = html.unescape(re.sub(r"<[^>]*>", "", markup.replace("<div", " <div")))
        # Callers do not see the names of parameters, and lose nothing to a `const`.
        text = re.sub(r"(?<=[(,]) ?\w+: (?=[^;{]*\))", " ", one_line(text))
        return one_line(text.replace("const fn ", "fn ").replace(" ⓘ", ""))

    index = (documentation / "all.html").read_text()
    for link, name in re.findall(r'<li><a href="([^"#]+\.html)">([^<]+)</a>', index):
        page = (documentation / link).read_text()
        kind = Path(link).name.partition(".")[0]
        yield f"{kind} {name}"
        if kind in ("fn", "constant", "static", "type", "trait"):
            declared = page.partition('item-decl">')[2].partition("</pre>")[0]
            # A trait's methods have lines of their own.
            yield f"{name}: {signature(declared).partition(' {')[0]}"
        for field in re.findall(r'id="structfield\..*?<code>(.*?)</code>', page):
            yield f"{name}: {signature(field)}"
        own = page.partition('id="blanket-implementations"')[0]
        own, _, automatic = own.partition('id="synthetic-implementations"')
        # The functions of a trait come with its `impl`.
        wanted = "" if kind == "trait" else r"pub |type |impl.* for "
        for it in signatures(own):
            if re.match(wanted, it) and not re.search("Structural|__Origin", it):
                yield f"{name}: {it}"
        for it in signatures(automatic):
            if re.search(AUTO_TRAITS, it) and "!" not in it:
                yield f"{name}: {it}"


def features(root: Path) -> Iterator[str]:
    table = tomllib.loads((root / "sdk/Cargo.toml").read_text())["features"]

    def enabled_by(name: str) -> set[str]:
        return {name}.union(*(enabled_by(it) for it in table[name] if it in table))

    for name in table:
        yield name
        yield from (f"{name} enables {it}" for it in enabled_by(name) - {name})


def c(root: Path) -> Iterator[str]:
    text = (root / "c-api/include/kernspan.h").read_text()
    text = re.sub(r"/\*.*?\*/|//[^\n]*", "", text, flags=re.DOTALL)
    yield from re.findall(r"^#define KERNSPAN_\w*[A-Z]\b.*", text, re.MULTILINE)
    text = re.sub(r"^#.*|KERNSPAN_GUARD_", "", text, flags=re.MULTILINE)
    tokens = re.split(r"(= \{\}|[{};]|\b(?:public|protected|private):)", text)
    yield from declarations(iter(tokens), "")


def declarations(tokens: Iterator[str], scope: str) -> Iterator[str]:
    """Read up to the brace that closes `scope`."""

    def block() -> str:
        depth, text = 1, ""
        for token in tokens:
            depth += (token == "{") - (token == "}")
            if depth == 0:
                break
            text += token
        return one_line(text)

    head, is_public = "", True
    for token in tokens:
        if token == "}":
            return
        if token in ("public:", "protected:", "private:"):
            is_public = token == "public:"
            continue
        if token not in ("{", ";"):
            head += token
            continue
        start, head = one_line(head), ""
        named = re.search(r"\b(?:namespace|struct|class) (\w+)[^()]*$", start)
        if token == ";":
            found = [start]
        elif start.startswith("typedef struct"):
            # Compiled programs depend on the whole layout.
            found = [f"{start} {{ {block()} }}"]
        elif start == "enum":
            found = block().split(", ")
        elif start.startswith("extern"):
            found = list(declarations(tokens, ""))
        elif named:
            found = [start, *declarations(tokens, f"{named[1]}: ")]
        else:
            block()
            found = [start.partition(" : ")[0]]
        yield from (scope + it for it in found if it and is_public)


def python(root: Path) -> Iterator[str]:
    def read(module: str) -> list[ast.stmt]:
        (file,) = (root / "python/kernspan").glob(f"{module}.py*")
        return ast.parse(file.read_text()).body

    package = read("__init__")
    (exported,) = (
        ast.literal_eval(it.value)
        for it in package
        if isinstance(it, ast.Assign) and ast.unparse(it.targets[0]) == "__all__"
    )
    yield from (f"kernspan.{it}" for it in exported)
    for it in package:
        if isinstance(it, ast.ImportFrom) and it.level and it.module:
            wanted = {alias.name for alias in it.names} & set(exported)
            body = [one for one in read(it.module) if name_of(one) in wanted]
            yield from definitions(body, "kernspan")
    for module in "names", "torch":
        yield from definitions(read(module), f"kernspan.{module}")


def name_of(statement: ast.stmt) -> str | None:
    if isinstance(statement, ast.AnnAssign):
        return ast.unparse(statement.target)
    return getattr(statement, "name", None)


def definitions(body: list[ast.stmt], scope: str) -> Iterator[str]:
    for it in body:
        name = name_of(it)
        # Only kernspan makes the objects that have an `__init__`.
        if not name or re.match("_[^_]|__init__", name):
            continue
        path = f"{scope}.{name}"
        if isinstance(it, ast.ClassDef):
            yield from definitions(it.body, path)
        elif isinstance(it, ast.AnnAssign):
            yield f"{path} = {ast.unparse(it.value)}" if it.value else path
        elif isinstance(it, ast.FunctionDef):
            is_property = "property" in map(ast.unparse, it.decorator_list)
            if is_property:
                yield path
            else:
                yield from (f"{path}() {fact}" for fact in parameters(it.args))


def parameters(it: ast.arguments) -> Iterator[str]:
    positional = it.posonlyargs + it.args
    defaults = [None] * (len(positional) - len(it.defaults)) + it.defaults
    pairs = list(zip(positional + it.kwonlyargs, defaults + it.kw_defaults))
    yield f"requires {sum(default is None for _, default in pairs)}"
    for number, (parameter, default) in enumerate(pairs, 1):
        if parameter.arg in ("self", "cls"):
            continue
        words = [f"#{number}"] if parameter in positional else []
        words += [parameter.arg] if parameter not in it.posonlyargs else []
        words += ["=", ast.unparse(default)] if default else []
        yield f"takes {' '.join(words)}"
    yield from ["takes *"] if it.vararg else []
    yield from ["takes **"] if it.kwarg else []


def command(program: Path, words: tuple[str, ...] = ()) -> Iterator[str]:
    text = subprocess.check_output([program, "help", *words], text=True)
    name = " ".join(["kernspan", *words])
    yield name
    # Without what is optional, the usage is what the user must give.
    usage = text.partition("\nUsage: ")[2].partition("\n")[0]
    required = re.sub(r"\[.*?\]", "", usage).count("<")
    yield f"{name} requires {required}"
    for entry in re.split(r"\n(?= {2,6}[-<[])", text.partition("\nExample")[0])[1:]:
        first = entry.strip().partition("\n")[0].partition("  ")[0]
        flags = re.findall(r"-[-\w]+", first) if first.startswith("-") else []
        if "--help" in flags:
            continue
        yield from (f"{name} {it}{' VALUE' * ('<' in first)}" for it in flags)
        listed = re.findall(r"\[possible values: (.*?)\]", one_line(entry))
        values = re.findall(r"\n {10}- ([-\w]+)", entry)
        for value in values + re.findall(r"[-\w]+", " ".join(listed)):
            yield " ".join([name, *flags[-1:], value])
    listing = text.partition("\nCommands:\n")[2].partition("\n\n")[0]
    for word in re.findall(r"^  (?!help)(\S+)", listing, re.MULTILINE):
        yield from command(program, (*words, word))


def variables(root: Path) -> Iterator[str]:
    for file in [*root.glob("*/src/**/*.rs"), *root.glob("python/kernspan/**/*.py")]:
        code = file.read_text().partition("#[cfg(test)]\nmod tests {")[0]
        if file.name != "tests.rs":
            yield from re.findall(r'"(KERNSPAN_\w*[A-Z])"', code)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace the listing")
    parser.add_argument("root", type=Path, help="the checkout")
    parser.add_argument("documentation", type=Path, help="rustdoc's, of the SDK")
    parser.add_argument("program", type=Path, help="the kernspan command")
    given = parser.parse_args()
    parts = {
        "c": c(given.root),
        "command": command(given.program),
        "feature": features(given.root),
        "python": python(given.root),
        "rust": rust(given.documentation),
        "variable": variables(given.root),
    }
    found = {f"{part}: {it}" for part, facts in parts.items() for it in facts}
    if given.write:
        RELEASED.write_text(HEADING + "".join(f"{it}\n" for it in sorted(found)))
    released = RELEASED.read_text().splitlines()[1:]
    gone = [it for it in released if it not in found]
    for it in gone:
        print(f"gone: {it}")
    print(f"{len(released) - len(gone)} of {len(released)} released lines hold")
    if gone:
        print(
            "Bring the others back. If a line only reads differently, and no program can "
            f"break, change it in {RELEASED}."
        )
    return bool(gone)


if __name__ == "__main__":
    sys.exit(main())
