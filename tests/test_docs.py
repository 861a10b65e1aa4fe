"""The manual's examples run, its links lead somewhere, and its lists are complete."""

import re
import subprocess
from pathlib import Path

import pytest

import spark_ice as ice
from spark_ice import audits
from spark_ice.audits.specs import KINDS
from spark_ice.config import read_toml
from spark_ice.runner import load_job, run_job

ROOT = Path(__file__).parents[1]
PAGES = {str(path.relative_to(ROOT)): path for path in (*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md")))}
BLOCK = re.compile(r"^(?P<idle><!-- not run -->\n+)?```(?P<language>\w*)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    """Each block's text, padded so that an error names its line in the page, and whether it is meant to run."""
    text = read(page)
    return [
        ("\n" * text.count("\n", 0, block.start("text")) + block["text"], not block["idle"])
        for block in BLOCK.finditer(text)
        if block["language"] == language
    ]


def prose(path):
    return BLOCK.sub("", path.read_text(encoding="utf-8"))


def anchors(path):
    headings = re.findall(r"^#+ (.*)", prose(path), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [page for page in PAGES if any(runs for _, runs in blocks(page, "python"))])
def test_the_examples_run(page, lake_in, tmp_path):
    with lake_in(tmp_path) as lake:
        names = {"__name__": "__main__", "lake": lake, "spark": lake.spark, "ice": ice, "audits": audits}
        for text, runs in blocks(page, "python"):
            if runs:
                exec(compile(text, PAGES[page], "exec"), names)


@pytest.mark.heavy
def test_the_readmes_pipeline_gives_what_it_says(lake_in, tmp_path):
    (tmp_path / "models").mkdir()
    for language in ("toml", "sql"):
        text = blocks("README.md", language)[0][0].strip()
        (tmp_path / text.split()[1]).write_text(text)
    subprocess.run(blocks("README.md", "sh")[1][0].strip().splitlines()[0], shell=True, cwd=tmp_path, check=True)
    with lake_in(tmp_path) as lake:
        run_job(load_job("shop.toml"), lake)
        assert sorted(map(tuple, lake.sql("SELECT region, revenue FROM gold.sales").collect())) == [
            ("EU", 20),
            ("US", 35),
        ]
        assert [row.id for row in lake.sql("SELECT id FROM silver.orders_quarantine").collect()] == [3]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
def test_the_python_blocks_compile(page):
    for text, _ in blocks(page, "python"):
        compile(text, PAGES[page], "exec")


def toml_examples(page, folder):
    path = folder / "example.toml"
    for text, _ in blocks(page, "toml"):
        path.write_text(text, encoding="utf-8")
        yield path, read_toml(path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "toml")])
def test_the_job_files_and_their_audits_load(page, tmp_path, monkeypatch):
    for variable in re.findall(r"\$\{(\w+)\}", read(page)):
        monkeypatch.setenv(variable, "example")
    (tmp_path / "my_checks.py").write_text("def no_test_orders(batch): ...")  # the reader's own module
    monkeypatch.syspath_prepend(tmp_path)
    for path, content in toml_examples(page, tmp_path):
        if "kind" in content:
            load_job(path)
        for spec in content.get("audits", ()):
            audits.from_spec(spec)


@pytest.mark.parametrize("page", PAGES)
def test_the_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(PAGES[page])):
        file, _, anchor = link.partition("#")
        target = PAGES[page].parent / file if file else PAGES[page]
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_readme_lists_every_page_and_command():
    commands = [path.stem for path in ROOT.glob("spark_ice/cli/commands/[a-z]*.py")]
    wanted = [f"({page})" for page in PAGES if page != "README.md"] + [f"`spark-ice {name}" for name in commands]
    assert commands and [item for item in wanted if item not in read("README.md")] == []


def test_every_audit_is_shown_in_python_and_in_a_job_file(tmp_path):
    page = "docs/audits.md"
    in_python = re.findall(r"audits\.(\w+)\(", "".join(text for text, runs in blocks(page, "python") if runs))
    in_toml = [spec["kind"] for _, content in toml_examples(page, tmp_path) for spec in content.get("audits", ())]
    assert set(in_python) >= set(KINDS) == set(in_toml)


def test_every_stored_key_and_ref_is_documented():
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("spark_ice/**/*.py"))
    stored = set(re.findall(r'"(spark-ice\.(?!toml)[a-z-]+|ice_(?!spark_conf)[a-z]+_)', source))
    assert "spark-ice.receipt" in stored
    assert sorted(name for name in stored if f"`{name}" not in read("docs/formats.md")) == []
