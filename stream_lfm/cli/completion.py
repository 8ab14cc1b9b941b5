"""`stream-lfm completion`."""

import click
from click.shell_completion import shell_complete


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script for shell completion.

    For bash, add this to ~/.bashrc: eval "$(stream-lfm completion bash)"
    """
    shell_complete(context.find_root().command, {}, "stream-lfm", "_STREAM_LFM_COMPLETE", f"{shell}_source")
