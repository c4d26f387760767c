// Shows output as a terminal would: with its colours, and with progress bars that redraw a line.
// Text only ever becomes text nodes.

const TOKEN = /\x1b\[([0-?]*)[ -/]*([@-~])|\x1b\][^\x07\x1b\n]*(?:\\x07|\x1b\\)|[\r\n\x1b]|[^\r\n\x1b]+/g;
const UNFINISHED = /\x1b(\[[0-?]{0,40})?$/;

export class Terminal {
  #element;
  #line = null; // the cursor's. Each line is a span, and a newline follows all but the last
  #redraw = false;
  #colour = null;
  #bold = false;
  #held = "";

  constructor(element) {
    this.#element = element;
  }

  write(text) {
    text = this.#held + text;
    this.#held = text.match(UNFINISHED)?.[0] ?? "";
    for (const [token, parameters, command] of text.slice(0, text.length - this.#held.length).matchAll(TOKEN)) {
      this.#line ??= this.#element.appendChild(document.createElement("span"));
      if (command) this.#obey(command, parameters.split(";").map(Number));
      else if (token === "\n") this.#newLine();
      else if (token === "\r") this.#redraw = true;
      else if (token === "\x1b") this.#print("\\x1b");
      else if (token[0] !== "\x1b") this.#print(token);
    }
  }

  // A line of the dashboard's own, after all the output so far.
  note(text) {
    this.#line = this.#element.lastElementChild;
    this.#held = "";
    this.write(`\x1b[0m${this.#line?.firstChild ? "\n" : ""}\x1b[1m[${text}]\x1b[0m\n`);
  }

  // Drops the oldest lines until about `length` characters are left. Says whether it dropped any.
  trim(length) {
    const nodes = this.#element;
    let excess = nodes.textContent.length - length;
    const isLong = excess > 0;
    while (excess > 0 && nodes.firstChild !== this.#line) {
      excess -= nodes.removeChild(nodes.firstChild).textContent.length;
    }
    while (excess > 0 && this.#line.childNodes.length > 1) {
      excess -= this.#line.removeChild(this.#line.firstChild).textContent.length;
    }
    return isLong;
  }

  #print(text) {
    if (this.#redraw) this.#line.replaceChildren();
    this.#redraw = false;
    if (this.#colour === null && !this.#bold) return this.#line.append(text);
    const span = this.#line.appendChild(document.createElement("span"));
    span.className = `${this.#bold ? "bold" : ""} ${this.#colour === null ? "" : `ansi-${this.#colour}`}`;
    span.textContent = text;
  }

  #newLine() {
    if (!this.#line.nextElementSibling) this.#element.append("\n", document.createElement("span"));
    this.#line = this.#line.nextElementSibling;
    this.#redraw = true;
  }

  #obey(command, numbers) {
    if (command === "m") this.#style(numbers);
    if (command === "G") this.#redraw = true;
    if (command === "K" && (this.#redraw || numbers[0])) this.#line.replaceChildren();
    if (command === "A" || command === "F") {
      for (let up = numbers[0] || 1; up && this.#line.previousElementSibling; up--) {
        this.#line = this.#line.previousElementSibling;
      }
      this.#redraw = true;
    }
  }

  #style(codes) {
    while (codes.length) {
      const code = codes.shift();
      if (code === 0) [this.#colour, this.#bold] = [null, false];
      else if (code === 1 || code === 22) this.#bold = code === 1;
      else if (code === 39) this.#colour = null;
      else if ((code >= 30 && code <= 37) || (code >= 90 && code <= 97)) this.#colour = code % 10;
      else if (code === 38 || code === 48) {
        // One of 256 colours, or any: neither might be legible here, so the text stays plain.
        codes.splice(0, codes[0] === 5 ? 2 : 4);
        if (code === 38) this.#colour = null;
      }
    }
  }
}
