import pytest
from langchain_tests.integration_tests import SandboxIntegrationTests
from skep.deepagents import SkepBackend

RELATIVE = (
    "It wants relative paths. Deep Agents' own `glob` makes them absolute, for its deny rules."
)
# Where the suite contradicts the `BaseSandbox` that every backend inherits.
CONTRADICTIONS = {
    "test_glob": RELATIVE,
    "test_glob_basic_pattern": RELATIVE,
    "test_glob_hidden_files_explicitly": RELATIVE,
    "test_glob_with_character_class": RELATIVE,
    "test_glob_with_question_mark": RELATIVE,
    "test_glob_with_directories": "It wants folders. Deep Agents' own `glob` gives only files.",
    "test_write_existing_file_fails": "It wants a refusal. Deep Agents' own `write` overwrites.",
}


@pytest.fixture(scope="module")
def backend(client):
    with client.sandbox() as box:
        yield SkepBackend(box)


class TestSkepBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self, backend):
        return backend

    @pytest.fixture(autouse=True)
    def expect_contradictions(self, request):
        if reason := CONTRADICTIONS.get(request.node.name):
            request.applymarker(
                pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
            )


def test_those_cases_go_as_deep_agents_defines_them(backend):
    backend.execute("mkdir -p /g/folder && cd /g && touch .hidden a1.txt a2.txt a10.txt b.py")
    for pattern, names in {
        "*.txt": "a1.txt a10.txt a2.txt",
        ".*": ".hidden",
        "a[2-3].txt": "a2.txt",
        "a?.txt": "a1.txt a2.txt",
        "[bf]*": "b.py",
    }.items():
        found = sorted(match["path"] for match in backend.glob(pattern, "/g").matches)
        assert found == [f"/g/{name}" for name in names.split()]
    assert backend.write("/g/b.py", "new").error is None
    assert backend.execute("cat /g/b.py").output == "new"
