import textwrap

import pytest

from crashmatrix.config.requirements_file import read_requirements
from crashmatrix.investigate.upgrades.envs import Env
from crashmatrix.model.errors import UsageError

HASH = "sha256:" + "ab" * 32
INDEX = "https://me:hunter2@example.org/simple"


def uv_package(name, version, more=""):
    wheel = f"https://example.org/{name}-{version}-py3-none-any.whl"
    return f"""
        [[package]]
        name = "{name}"
        version = "{version}"
        source = {{ registry = "{INDEX}" }}
        wheels = [{{ url = "{wheel}", hash = "{HASH}" }}]
        {more}"""


def uv_edge(version, marker):
    source = f'source = {{ registry = "{INDEX}" }}'
    return f'{{ name = "fork", version = "{version}", {source}, marker = "{marker}" }}'


OLD, NEW = "python_full_version < '3.11'", "python_full_version >= '3.11'"
UV = f"""
        version = 1
        requires-python = ">=3.10"
        resolution-markers = ["{OLD}", "{NEW}"]

        [[package]]
        name = "app"
        version = "1"
        source = {{ editable = "." }}
        dependencies = [
            {uv_edge("1.0", OLD)},
            {uv_edge("2.0", NEW)},
            {{ name = "windows", marker = "sys_platform == 'win32'" }},
        ]
        [package.optional-dependencies]
        more = [{{ name = "extra" }}]
        [package.dev-dependencies]
        dev = [{{ name = "tool" }}]
        {uv_package("fork", "1.0", f'resolution-markers = ["{OLD}"]')}
        {uv_package("fork", "2.0", f'resolution-markers = ["{NEW}"]')}
        {uv_package("extra", "4.0")}
        {uv_package("tool", "3.0")}
        {uv_package("windows", "1.0")}
"""


def pylock_package(name, version, marker, tag="py3-none-any"):
    wheel = f"https://me:hunter2@example.org/{name}-{version}-{tag}.whl"
    return f"""
        [[packages]]
        name = "{name}"
        {f'marker = "{marker}"' if marker else ""}
        wheels = [{{ url = "{wheel}", hashes = {{ sha256 = "{HASH[7:]}" }} }}]"""


PYLOCK = f"""
        lock-version = "1.0"
        created-by = "hand"
        requires-python = ">=3.10"
        extras = ["more"]
        default-groups = ["dev"]

        [[packages]]
        name = "app"
        directory = {{ path = ".", editable = true }}
        {pylock_package("fork", "1.0", OLD)}
        {pylock_package("fork", "2.0", NEW)}
        {pylock_package("extra", "4.0", "'more' in extras")}
        {pylock_package("tool", "3.0", "'dev' in dependency_groups")}
        {pylock_package("windows", "1.0", "sys_platform == 'win32'")}
"""


def poetry_lock(*packages):
    text = ""
    for name, version, *more in packages:
        text += f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        text += "\n".join([f'files = [{{ file = "x.whl", hash = "{HASH}" }}]', *more, ""])
    return text + '[metadata]\nlock-version = "2.1"\npython-versions = "^3.10"\n'


MAIN = 'groups = ["main"]'
POETRY_2 = poetry_lock(
    ("app", "1", 'source = { type = "directory", url = "../app" }'),
    ("fork", "1.0", MAIN, f'markers = "{OLD}"'),
    ("fork", "2.0", MAIN, f'markers = {{ main = "{NEW}" }}'),
    ("extra", "4.0", MAIN, "optional = true", "markers = 'extra == \"more\"'"),
    ("tool", "3.0", 'groups = ["dev"]', f'source = {{ type = "legacy", url = "{INDEX}" }}'),
    ("windows", "1.0", MAIN, "markers = 'sys_platform == \"win32\"'"),
)
POETRY_1 = poetry_lock(
    ("fork", "1.0", 'python-versions = ">=3.8"'),
    ("fork", "2.0", 'python-versions = ">=3.11"'),
    ("extra", "4.0", "optional = true"),
    ("tool", "3.0", 'dependencies.windows = { version = "*", platform = "win32" }'),
    ("windows", "1.0"),
)


def on(series, file):
    markers = {"python_version": series, "python_full_version": f"{series}.1"}
    return Env(name="lock", packages=file).requirements_on(markers)


@pytest.mark.parametrize("text", [UV, PYLOCK, POETRY_2, POETRY_1], ids=lambda text: len(text))
@pytest.mark.parametrize(("encoding", "ending"), [("utf-8", "\n"), ("utf-8-sig", "\r\n")])
def test_a_lock_gives_what_its_tool_installs_on_each_python(project, text, encoding, ending):
    content = textwrap.dedent(text).replace("\n", ending).encode(encoding)
    file = read_requirements(project.write("any name", content))
    assert on("3.10", file) == ["fork==1.0", "tool==3.0"]
    assert on("3.12", file) == ["fork==2.0", "tool==3.0"]
    assert file.requires_python == ">=3.10"
    assert ("tool", HASH) in [(line[:4], digest) for line, digest in file.hashes]
    assert "example.org" not in repr(file)


def test_the_packages_of_an_extra_keep_their_locked_version(project):
    assert read_requirements(project.write("uv.lock", UV)).constraints == ("extra==4.0",)


def test_a_lock_may_be_larger_than_a_configuration_file(project):
    padded = POETRY_2 + "# padding\n" * 200_000
    assert on("3.12", read_requirements(project.write("poetry.lock", padded)))[0] == "fork==2.0"


def test_a_lock_with_the_wheel_for_one_python_requires_that_python(project):
    text = PYLOCK + pylock_package("fast", "1.0", "", "cp311-cp311-linux_x86_64")
    file = read_requirements(project.write("pylock.toml", text))
    assert file.requires_python == ">=3.10,>=3.11,<3.12"


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (f"<<<<<<< HEAD\n{POETRY_2}", "merge conflict"),
        (POETRY_2[:-4], "not valid TOML"),
        (POETRY_2.replace('name = "tool"', ""), "not a valid lock file.*name"),
        (PYLOCK.replace("-py3-none-any.whl", ".egg"), "not a valid lock file"),
        (UV.replace('{ name = "tool" }', '{ name = "lost" }'), "uv cannot read it.*lost"),
        ('[[package]]\nname = "other"', "no uv.lock, pylock.toml or poetry.lock"),
    ],
    ids=range(6),
)
def test_a_damaged_lock_is_named_with_the_cause(project, text, told):
    with pytest.raises(UsageError, match=f"my.lock: .*{told}") as raised:
        read_requirements(project.write("my.lock", text))
    assert "hunter2" not in str(raised.value)
