"""Typer's help and usage errors, without Python type names or credentials."""

from typing import Any

from typer.core import TyperArgument, TyperCommand, TyperGroup

from foretick.credentials import mask_message


def _replace_type_labels(parameters: list[Any]) -> list[Any]:
    """Typer labels flags and arguments with their Python types, such as `<bool>`, and has no setting to omit them."""
    for parameter in parameters:
        if isinstance(parameter, TyperArgument):
            parameter.metavar = str(parameter.name).upper()
            parameter.display_type_rich = lambda ctx: None  # type: ignore[method-assign]
        elif parameter.is_flag:
            parameter.metavar = ""
    return parameters


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _replace_type_labels(super().get_params(ctx))

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer puts braces around a required argument."""
        return [piece.replace("{", "").replace("}", "") for piece in super().collect_usage_pieces(ctx)]


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _replace_type_labels(super().get_params(ctx))

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            # A usage error quotes the rejected argument. Typer does not export that exception class.
            if hasattr(error, "format_message") and hasattr(error, "message"):
                error.message = mask_message(error.message)
            raise
