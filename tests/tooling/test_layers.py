import pytest

from tools.layers import violations


def check(root, file, include):
    (root / "CMakeLists.txt").write_text("atb_add_layer(core src/core)\natb_add_layer(ops ops)\n")
    for path in "include/atb/api.h", "src/core/low.h", "ops/high.h", "tests/support.h":
        (root / path).parent.mkdir(parents=True)
        (root / path).touch()
    (root / file).write_text(f"#pragma once\n#include {include}\n")
    return list(violations(root))


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("include/atb/a.h", "<string_view>"),
        ("include/atb/a.h", '"atb/api.h"'),
        ("src/core/a.cc", "<hwy/highway.h>"),
        ("src/core/a.cc", '"core/low.h"'),
        ("ops/a.cc", '"core/low.h"'),
    ],
)
def test_a_file_may_include_its_own_layer_and_those_below(tmp_path, file, include):
    assert check(tmp_path, file, include) == []


@pytest.mark.parametrize(
    ("file", "include"),
    [
        ("include/atb/a.h", "<boost/json.hpp>"),
        ("include/atb/a.h", "<unistd.h>"),
        ("include/atb/a.h", '"core/low.h"'),
        ("src/core/a.h", '"ops/high.h"'),
        ("src/core/a.cc", "<ops/high.h>"),
        ("src/core/a.cc", '"../../ops/high.h"'),
        ("ops/a.cc", '"tests/support.h"'),
    ],
)
def test_any_other_include_is_reported_with_its_line(tmp_path, file, include):
    (found,) = check(tmp_path, file, include)
    assert found.startswith(f"{file}:2: includes {include[1:-1]}")
