"""The examples at the end of each command's --help."""

EXAMPLES = {
    "why": {
        "why -- python app.py": "which import, variable or earlier test does its crash need?",
        "why --good uv.lock -- pytest": "which upgrade since that lock file?",
        "why --once -- make test": "in CI: stacks and the environment, if anything crashes",
    },
    "run": {
        "run crash.py --python '3.12.*'": "one script on every 3.12 release",
        "run crash.py --python 3.11 --build debug --repeat 20": "a rare crash, on a debug build",
        "run --grid": "repros/ on the environments of matrix.toml, with every cell",
    },
    "test": {
        "test": "this project's tests on each Python that it supports",
        "test --python 3.13 -- -k buffer": "what follows -- is for pytest",
        "test --against main": "what does my change fix, and what does it break?",
    },
    "stress": {
        "stress": "provoke crashes in this project's extension modules",
        "stress --mode allocation --save repros": "one mode; keep what it finds as repros",
        "stress --package lru-dict --budget 60": "a published package, for a minute",
    },
    "bisect": {
        "bisect crash.py --python 3.12": "which 3.12 release brought it, or fixed it?",
        "bisect crash.py --python 3.12 --package 'numpy>=1.26'": "which release of a package?",
        "bisect crash.py --good old/uv.lock --bad uv.lock": "which upgrade?",
        "bisect crash.py --git ../mypackage --good v1.4 --bad main": "which commit?",
    },
    "triage": {
        "triage report.md > comment.md": "from a pasted report to a comment",
        "triage report.md --extract-only": "see what would run, and run nothing",
        "triage report.md --save repros/my-bug": "keep it as a regression test",
    },
    "identify": {
        "identify backtrace.txt": "is this pasted stack a crash that I know?",
        "identify core --against repros": "the same for a core file",
    },
    "reduce": {
        "reduce crash.py --python 3.12.1": "writes crash.reduced.py",
        "reduce crash.py --python 3.12.1 --container": "for a script that writes or deletes",
    },
    "shell": {
        "shell crash.py --python 3.11 --build debug": "a shell where that cell runs",
        "shell crash.py --python 3.12 --gdb": "gdb on it",
    },
    "report": {
        "report --grid": "every cell of the newest run",
        "report --format html -o report.html": "a page to open or to attach",
        "report shards/ --format junit -o junit.xml": "several runs, merged",
    },
    "diff": {"diff results/baseline.jsonl results/today.jsonl": "what changed, and why?"},
    "watch": {"watch shards/ --state known.json": "print only what is new since the last time"},
    "init": {"init": "write a matrix, an example and the GitHub workflows"},
    "new": {"new my-bug": "a repro in Python", "new my-bug --c": "one with a C extension"},
    "list": {
        "list --set full": "the cells that `run --set full` would run",
        "list --write-pins pins.json": "settle versions once, for several machines",
    },
    "doctor": {"doctor": "try the compiler, backtraces and containers"},
    "cache": {"cache size": "what takes the room?", "cache prune --days 7": "remove what is old"},
    "completion": {
        "completion bash >> ~/.bashrc": "bash",
        "completion zsh > ~/.crashmatrix.zsh": "zsh; source it in ~/.zshrc, after compinit",
        "completion fish > ~/.config/fish/completions/crashmatrix.fish": "fish",
    },
}


def epilog_of(command: str) -> str:
    """Return a command's examples. The leading backspace stops click from wrapping them."""
    lines = (f"  # {why}\n  crashmatrix {line}" for line, why in EXAMPLES[command].items())
    return "\b\nExamples:\n" + "\n".join(lines)
