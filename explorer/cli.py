"""The command line: serve (the default), train, train-heartbeat and export-site."""

import argparse
import gc
import math
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from tqdm import tqdm

from explorer.errors import InputError, validate_integer, validate_number
from explorer.interrupts import INTERRUPTED, exit_immediately, handle_stop_signals
from explorer.models import binomial
from explorer.models.inference.devices import is_out_of_memory
from explorer.models.prompts import list_labels
from explorer.texts import format_text
from explorer.threads import start_load_monitor
from explorer.training import heartbeat
from explorer.training.data import FACES
from explorer.training.lock import lock_directory
from explorer.training.objective import LOSSES
from explorer.training.output_directory import PREVIEW_FILE
from explorer.training.recipes import RECIPES
from explorer.training.session import TrainingConfig, TrainingSession
from explorer.training.trainer import OPTIMIZERS, Budget

COMMANDS = ("serve", "train", "train-heartbeat", "export-site")
DEFAULT_MINUTES = 20


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="ddpm-explorer", description="Learn diffusion models by handling a real one."
    )
    commands = parser.add_subparsers(required=True)

    serve = commands.add_parser(
        "serve",
        help="serve the app (the default)",
        epilog="Other commands: ddpm-explorer train --help, ddpm-explorer export-site --help",
    )
    serve.set_defaults(run=_run_serve_command)
    serve.add_argument("--host", help="default: the variable GRADIO_SERVER_NAME, or 127.0.0.1")
    serve.add_argument("--port", type=int, help="default: the first free one from 7860")
    serve.add_argument(
        "--model",
        action="append",
        default=[],
        help="also offer this directory, hub id or my_file.py:name; may be repeated",
    )
    serve.add_argument(
        "--auth",
        metavar="NAME:PASSWORD",
        help="require a login; default: the variable DDPM_EXPLORER_AUTH, or no login",
    )
    serve.add_argument("--root-path", help="the path under which a proxy serves the app")
    serve.add_argument(
        "--share",
        action=argparse.BooleanOptionalAction,
        help="also serve at a public address of Gradio's, with a login",
    )

    train = commands.add_parser(
        "train", help="train a model", epilog="After a kill, the same command resumes the run."
    )
    train.set_defaults(run=_run_train_command)
    add = train.add_argument
    add("data", help='a directory of images or of IDX files, "faces", or "fashion-mnist"')
    add("--out", type=Path, required=True, help="the output directory")
    add("--minutes", type=float, help=f"time budget, resumed runs included ({DEFAULT_MINUTES})")
    add("--steps", type=int, help="step budget")
    add("--size", type=int, help="train on SIZE x SIZE images instead of photo patches")
    label_sources = train.add_mutually_exclusive_group()
    label_sources.add_argument(
        "--labels", action="store_true", help="with --size: use subdirectory names as labels"
    )
    label_sources.add_argument(
        "--labels-file",
        type=Path,
        metavar="CSV",
        help="with --size: a CSV file with the column 'path' and one column per label group",
    )
    add("--network", choices=RECIPES, help="default: chosen by the data and --size")
    add("--optimizer", choices=OPTIMIZERS, help="default: that of the network's recipe")
    add("--loss", choices=LOSSES, help="default: that of the network's recipe")
    add("--batch-size", type=int, help="default: that of the network's recipe")
    add("--learning-rate", type=float, help="peak value; default: that of the network's recipe")
    add("--no-augment", action="store_true", help="patch-unet: do not crop or mirror at random")
    add("--compile", action="store_true", help="use torch.compile, which needs a C++ compiler")
    add("--start-from", type=Path, help="take the initial weights from this checkpoint directory")
    add("--seed", type=int, default=0)

    heartbeat_parser = commands.add_parser(
        "train-heartbeat", help="train the binomial chain of the 2015 paper"
    )
    heartbeat_parser.set_defaults(run=_run_heartbeat_command)
    heartbeat_parser.add_argument(
        "--out", type=Path, required=True, help="a new directory for the checkpoint"
    )
    heartbeat_parser.add_argument(
        "--steps", type=int, default=heartbeat.STEPS, help="default: %(default)s"
    )
    heartbeat_parser.add_argument("--seed", type=int, default=0)

    site = commands.add_parser(
        "export-site",
        help="write a static site of precomputed runs",
        epilog="After a kill, the same command resumes the export.",
    )
    site.set_defaults(run=_run_export_site_command)
    site.add_argument("directory", type=Path, help="a new or empty directory, or an earlier export")
    site.add_argument("--views", metavar="NAME,NAME", help="default: all views")
    site.add_argument("--model", help="a directory, hub id or my_file.py:name for the default runs")

    for command in (serve, train, site):
        command.add_argument("--device", help="cuda, mps or cpu; default: the first one present")
    return parser


def _run_serve_command(args: argparse.Namespace) -> None:
    gc.disable()  # The imports create a million long-lived objects, which it would rescan.
    # Gradio takes seconds to import, and training does not need it.
    from explorer.server.app import serve_app

    gc.freeze()
    gc.enable()
    server_options = {
        name: getattr(args, name) for name in ("host", "port", "auth", "root_path", "share")
    }
    with handle_stop_signals(format_text("command.stopping_server"), interrupt=True) as stop:
        serve_app(args.device, args.model, **server_options)
        if stop.is_set():
            exit_immediately(0)  # A model may still be loading on a thread of its own.


def _run_train_command(args: argparse.Namespace) -> None:
    start_load_monitor()
    minutes = DEFAULT_MINUTES if args.minutes is None and args.steps is None else args.minutes
    budget = Budget(
        math.inf if minutes is None else 60 * validate_number("minutes", minutes, 0.001, 10**6),
        math.inf if args.steps is None else validate_integer("steps", args.steps, 1, 10**9),
    )
    config = TrainingConfig(
        args.data,
        args.size,
        args.loss,
        args.seed,
        args.labels_file or args.labels,
        args.network,
        args.optimizer,
        augment=not args.no_augment,
    )
    options = (args.batch_size, args.learning_rate, args.device, args.start_from, args.compile)
    try:
        with lock_directory(args.out):
            _train_with_progress(TrainingSession(args.out, config, *options), budget)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise InputError("training_out_of_memory") from error


def _train_with_progress(session: TrainingSession, budget: Budget) -> None:
    for path, error in session.dataset.skipped.items():
        print(f"Skipped {path}: {error}", file=sys.stderr)
    if session.config.data == FACES and not session.dataset.is_synthetic:
        print(format_text("command.faces_folder"), file=sys.stderr)
    if len(splits := session.dataset.splits) > 1:
        print(
            format_text("command.merged_splits", splits=", ".join(map(str, splits))),
            file=sys.stderr,
        )
    resumed = f", resuming at step {session.trainer.step}" if session.trainer.step else ""
    print(f"Training on {len(session.dataset.images)} images, on {session.device}{resumed}.")
    print(
        f"Network: {session.network}, with the optimizer {session.trainer.optimization.optimizer}."
    )
    if labels := list_labels(session.dataset.label_table):
        print(format_text("command.words", words=", ".join(labels)))
        if unlabelled_count := session.dataset.prompts.count(()):
            print(format_text("command.unlabelled_images", count=unlabelled_count))
    print(f"Previews: {session.output_directory / PREVIEW_FILE}", flush=True)

    bar_format = "{percentage:3.0f}%|{bar}| {elapsed}<{remaining}{postfix}"
    initial_fraction, loss = session.trainer.get_budget_fraction(budget), math.nan
    with (
        handle_stop_signals(format_text("command.stopping_training")) as stop,
        tqdm(total=1, initial=initial_fraction, bar_format=bar_format) as bar,
    ):
        for progress in session.run_training(budget):
            loss = progress.loss if math.isnan(loss) else 0.99 * loss + 0.01 * progress.loss
            bar.set_postfix_str(f"step {progress.step}, loss {loss:.4f}", refresh=False)
            bar.update(progress.fraction - bar.n)
            if stop.is_set():
                session.save_state()
                sys.exit(f"Stopped and saved at step {progress.step}. The same command resumes.")
    argument = _format_model_argument(session.output_directory)
    print(f"Saved after {session.trainer.step} steps. Try it: ddpm-explorer --model {argument}")


def _format_model_argument(directory: Path) -> str:
    """A shell argument that `load_model` cannot resolve to a model name, a hub id or an option."""
    return shlex.quote(("" if directory.anchor else "./") + directory.as_posix())


def _run_heartbeat_command(args: argparse.Namespace) -> None:
    start_load_monitor()
    with lock_directory(args.out):
        for _ in tqdm(heartbeat.train_chain(args.out, args.steps, args.seed), total=args.steps):
            pass
    print(f"Saved in {args.out}. K = {binomial.load(args.out).bound():.4f} bits.")


def _run_export_site_command(args: argparse.Namespace) -> None:
    from explorer.static_site.export import export_site  # Training does not need the views.

    start_load_monitor()
    view_names = None if args.views is None else [name.strip() for name in args.views.split(",")]
    export_site(args.directory, view_names, args.model, args.device)


def main(arguments: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if arguments is None else arguments)
    args = _build_parser().parse_args(argv if argv and argv[0] in COMMANDS else ["serve", *argv])
    try:
        args.run(args)
    except InputError as error:
        sys.exit(f"ddpm-explorer: {error}")
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
