"""The commands that look at a store or tidy it."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

import vcodes
from vcodes.cli import app as shared
from vcodes.cli import texts
from vcodes.cli.app import app, show
from vcodes.errors import InputError
from vcodes.wording import counted

Folder = Annotated[str | None, Argument(help="A store or a shard folder. [default: the store]")]


@app.command()
def info(
    folder: Folder = None, store: shared.StoreUrl = None, as_json: shared.Json = False
) -> None:
    """Say what a store or a shard folder holds."""
    from vcodes.shards.status import describe_shards, shards_behind
    from vcodes.store.opening import find_store
    from vcodes.store.summary import describe

    if shards := _shard_folder(folder or store):
        facts = describe_shards(shards, find_store(store if folder else None))
        return show(facts, as_json, texts.shards(facts))
    opened = vcodes.open(folder or store)
    facts = describe(opened) | {"shards_behind": shards_behind(opened)}
    return show(facts, as_json, texts.store(facts))


@app.command()
def log(store: shared.StoreUrl = None, as_json: shared.Json = False) -> None:
    """List the store's commits."""
    from vcodes.store.history import history

    commits = history(vcodes.open(store))
    lines = ("{commit:>6}  {time}  {action:<8} {note}".format(**commit) for commit in commits)
    show(commits, as_json, "\n".join(lines))


@app.command()
def verify(
    folder: Folder = None,
    store: shared.StoreUrl = None,
    repair: Annotated[
        bool, Option("--repair", help="Drop damaged clips, so that `encode` can redo them.")
    ] = False,
    as_json: shared.Json = False,
) -> None:
    """Check every byte of a store or a shard folder."""
    from vcodes.store import verify as checks

    url, repaired = folder or store, []
    if shards := _shard_folder(url):
        from vcodes.shards.verify import verify_shards

        if repair:
            raise InputError("shards are not repaired: write them again with `vcodes shard`")
        faults = verify_shards(shards)
    else:
        found = checks.repair(url, progress=True) if repair else []
        faults = checks.verify(url, progress=True) if found or not repair else []
        repaired = [fault for fault in found if fault.file not in {f.file for f in faults}]
    facts = {
        "intact": not faults,
        "faults": [asdict(fault) for fault in faults],
        "repaired": [asdict(fault) for fault in repaired],
    }
    show(facts, as_json, texts.faults(facts, can_repair=not (shards or repair)))
    if faults:
        raise Exit(1)


@app.command()
def evict(
    budget: Annotated[str, Option(help="What the clips may take on disk, such as 2GB.")],
    by: Annotated[str, Option(help="The column whose groups share the budget.")] = "task",
    seed: shared.Seed = 0,
    store: shared.StoreUrl = None,
    as_json: shared.Json = False,
) -> None:
    """Drop training clips at random from the largest groups until the rest fits."""
    from vcodes.store.eviction import evict_to_budget

    opened = vcodes.open(store)
    count = evict_to_budget(opened, budget, by, seed)
    text = f"Evicted {counted(count, 'clip')}; {len(opened):,} are left."
    if count:
        text += f" `vcodes restore {opened.commit - 1}` undoes it, until `vcodes gc` frees them."
    show({"evicted": count, "clips": len(opened)}, as_json, text)


@app.command()
def restore(
    commit: Annotated[int, Argument(help="A number from `vcodes log`.")],
    store: shared.StoreUrl = None,
    as_json: shared.Json = False,
) -> None:
    """Go back to the clips and version of an earlier commit."""
    from vcodes.store import history

    opened = vcodes.open(store)
    changed = history.restore(opened, commit)
    text = f"The store is {'back' if changed else 'already'} as at commit {commit}: "
    text += f"{counted(len(opened), 'clip')}, version {opened.version}."
    show({"changed": changed, "clips": len(opened), "version": opened.version}, as_json, text)


@app.command()
def gc(store: shared.StoreUrl = None, as_json: shared.Json = False) -> None:
    """Free what only earlier commits use. They cannot be restored afterwards."""
    from vcodes.store import freeing

    show(freeing.gc(vcodes.open(store), progress=True), as_json)


@app.command()
def recipes(
    name: Annotated[str | None, Argument(help="Print this recipe, to copy and change.")] = None,
    as_json: shared.Json = False,
) -> None:
    """List the shipped dataset, compressor and experiment recipes, or print one."""
    from vcodes.recipe import RECIPE_KINDS, read_recipe, recipe_text, shipped_recipes

    kinds = {recipe: kind for kind in RECIPE_KINDS for recipe in shipped_recipes(kind)}
    if name is None:
        listed: texts.Facts = {
            kind: {
                recipe: read_recipe(kind, recipe)["description"] for recipe in shipped_recipes(kind)
            }
            for kind in RECIPE_KINDS
        }
        return show(listed, as_json, texts.recipes(listed))
    if (kind := kinds.get(name.lower())) is None:
        raise InputError(f"there is no recipe {name!r}, only {', '.join(kinds)}")
    return show(read_recipe(kind, name), as_json, recipe_text(kind, name).rstrip("\n"))


def _shard_folder(url: str | None) -> str | None:
    from vcodes.shards.status import is_shard_folder

    return url if url and is_shard_folder(url) else None
