"""Between a decoder's token ids and texts or chats."""

import json
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import tokenizers

from atb._hub import ModelFiles
from atb._records import Error


class Text:
    def __init__(self, files: ModelFiles) -> None:
        self._files = files
        whole = files.text("tokenizer.json")
        if whole is None:
            raise Error(
                f"{files.path!r} has no tokenizer.json; save its tokeniser again with "
                "transformers, or pass token ids",
                "not_found",
            )
        try:
            self._tokenizer = tokenizers.Tokenizer.from_str(whole)
        except Exception as error:  # tokenizers raises no narrower type.
            message = f"cannot read {files.name('tokenizer.json')}: {error}"
            raise Error(message, "bad_file") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        try:
            text.encode()
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens).ids)
        except UnicodeEncodeError as error:
            found = error.object[error.start]
            raise Error(f"the text holds {found!a}, which is not valid Unicode") from None
        except Exception as error:
            raise Error(f"the model's tokeniser failed: {error}", "bad_file") from error

    def encode_chat(self, messages: Sequence[Mapping[str, Any]]) -> list[int]:
        is_list = isinstance(messages, (list, tuple)) and len(messages) > 0
        if not is_list or not all(map(_is_message, messages)):
            raise Error("a chat is a list of messages such as {'role': 'user', 'content': 'Hello'}")
        config = self._files.settings("tokenizer_config.json")
        older = self._files.settings("special_tokens_map.json")
        names = {
            name: value.get("content") if isinstance(value, dict) else value
            for name, value in [*older.items(), *config.items()]
            if name.endswith("_token") and isinstance(value, (str, dict))
        }
        text = _render(self._template(config), messages=messages, **names)
        return self.encode(text, add_special_tokens=False)

    def pieces(self, before: Sequence[int], ids: Iterable[int]) -> Iterator[str]:
        """A piece ends only where a character does. How it starts can depend on the one before."""
        context = list(before)
        shown = self._decode(context)
        held: list[int] = []

        def piece() -> str:
            text = self._decode(context + held)
            # A broken character can spoil the bytes before it, which have been shown.
            return text[len(shown) :] if text.startswith(shown) else self._decode(held)

        for token in ids:
            held.append(token)
            if (text := piece()) and not text.endswith("\N{REPLACEMENT CHARACTER}"):
                yield text
                context, shown, held = held, self._decode(held), []
        if text := piece():
            yield text

    def _decode(self, ids: list[int]) -> str:
        """Models have more rows than their tokenisers have tokens, and those give no text."""
        try:
            return str(self._tokenizer.decode(ids))
        except (OverflowError, TypeError) as error:
            raise Error(f"token ids are whole numbers from 0 up: {error}") from None

    def _template(self, config: dict[str, Any]) -> str:
        if (own := self._files.text("chat_template.jinja")) is not None:
            return own
        template = config.get("chat_template")
        if isinstance(template, list):
            named = (each for each in template if isinstance(each, dict))
            template = next((t.get("template") for t in named if t.get("name") == "default"), None)
        if not isinstance(template, str):
            raise Error("this model has no chat template; give it a plain text", "not_found")
        return template


def _is_message(message: Any) -> bool:
    if not isinstance(message, Mapping) or not isinstance(message.get("role"), str):
        return False
    return isinstance(message.get("content"), (str, list)) or "tool_calls" in message


def _render(template: str, **names: Any) -> str:
    """A template comes with the model, so it gets a sandbox and only what transformers offers."""
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    def refuse(message: str) -> NoReturn:
        raise Error(f"the model's chat template refuses this chat: {message}")

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = lambda value, **options: json.dumps(
        value, **{"ensure_ascii": False} | options
    )
    environment.globals.update(
        raise_exception=refuse, strftime_now=lambda form: time.strftime(str(form))
    )
    # This tag only marks the assistant's words for training.
    template = re.sub(r"({%[-+]?\s*)generation(\s*[-+]?%})", r"\1if true\2", template)
    template = re.sub(r"({%[-+]?\s*)endgeneration(\s*[-+]?%})", r"\1endif\2", template)
    try:
        return environment.from_string(template).render(
            add_generation_prompt=True, tools=None, documents=None, **names
        )
    except Error:
        raise
    except Exception as error:
        raise Error(f"the model's chat template failed: {error}", "bad_file") from error
