// Turning text into words, and a query into the terms to look for.
// `Stemmer` (Snowball's, for English) and `stopwords` come from Sphinx's language_data.js.
const SYNONYM = 0.75; // what a match counts, where the typed word counts 1
const LONGER_WORD = 0.5; // "quantization" for "quant"
const WORD = /[\p{L}\p{N}]+(?:(?<=\d)[.,]\d+|(?<=\p{L})'\p{L}+)*/gu; // 0.137 and can't are one word each

const normal = (text) => text.toLowerCase().replace(/[‘’]/g, "'").replace(/[“”]/g, '"').replace(/\s+/g, " ").trim();
const wordsOf = (text) => normal(text).match(WORD) ?? [];
const isFiller = (word) => stopwords.has(word);

const stems = new Map();
let stemmer;

// The same for all forms of a word, in British and in American spelling.
function stem(word) {
  if (!stems.has(word)) {
    const american = word
      .replace(/(?<=\p{L}{3}[iy])s(?=(e|es|ed|er|ers|ing|ation|ations)$)/u, "z")
      .replace(/(?<=\p{L}{3})our(?=s?$)/u, "or");
    stemmer ??= new Stemmer();
    stems.set(word, stemmer.stemWord(american));
  }
  return stems.get(word);
}

const stemsOf = (text) => wordsOf(text).map(stem);

// The number of letters to add, drop, change or swap.
function distance(a, b) {
  const rows = [[...Array(b.length + 1).keys()]];
  for (let i = 1; i <= a.length; i++) {
    rows[i] = [i];
    for (let j = 1; j <= b.length; j++) {
      const changed = rows[i - 1][j - 1] + Number(a[i - 1] !== b[j - 1]);
      const swapped = i > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1] ? rows[i - 2][j - 2] + 1 : Infinity;
      rows[i][j] = Math.min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, changed, swapped);
    }
  }
  return rows[a.length][b.length];
}

class Vocabulary {
  // `synonyms` has rows such as "a, b" (each finds the other) and "a, b > c" (a and b find c).
  constructor(texts, synonyms) {
    this.counts = new Map();
    for (const text of [...texts, ...synonyms]) {
      for (const word of wordsOf(text)) this.counts.set(word, (this.counts.get(word) ?? 0) + 1);
    }
    this.stems = new Set([...this.counts.keys()].map(stem));
    this.synonyms = synonyms.map((row) => {
      const [typed, found = typed] = row.split(">").map((side) => side.split(",").map(stemsOf));
      return { typed, found };
    });
  }

  has(word) {
    return isFiller(word) || this.stems.has(stem(word));
  }

  longerWords(word) {
    if (word.length < (this.has(word) ? 4 : 3) || /\d$/.test(word)) return [];
    return [...this.counts.keys()].filter((known) => known.startsWith(word));
  }

  // The ways to read a word as two that the site has: "multinode", "4bit".
  halves(word) {
    const cuts = [...word].map((_, at) => [word.slice(0, at), word.slice(at)]);
    const stands = (half) => this.has(half) && /^\d+$|\d\p{L}|\p{L}\d|^\p{L}{2,}$/u.test(half);
    return cuts.filter(([left, right]) => stands(left) && stands(right) && !/\d \d/.test(`${left} ${right}`));
  }

  // The site's most common word among those that differ least.
  nearest(word) {
    const allowed = word.length < 5 ? 0 : word.length < 9 ? 1 : 2;
    const near = [];
    for (const [known, count] of this.counts) {
      if (known[0] !== word[0] || Math.abs(known.length - word.length) > allowed) continue;
      const edits = distance(word, known);
      if (edits <= allowed) near.push({ known, edits, count });
    }
    return near.sort((a, b) => a.edits - b.edits || b.count - a.count)[0]?.known;
  }

  // The words to search in place of a typed one, which may have a typo or lack a space.
  read(word) {
    if (this.has(word) || this.longerWords(word).length) return [word];
    const halves = this.halves(word);
    if (/\d/.test(word)) return word.match(/^(\d+x)(.+)/)?.slice(1) ?? halves[0] ?? [word];
    const nearest = this.nearest(word);
    return nearest ? [nearest] : (halves.find((pair) => pair.every((half) => half.length > 2)) ?? [word]);
  }

  // A term for each word: the phrases that count as a match for it, and the words that they replace.
  terms(words) {
    const typed = words.map(stem);
    const terms = words.map((word, at) => ({ word, at, phrases: [] }));
    const add = (start, length, phrase, worth) => {
      for (const term of terms.slice(start, start + length)) term.phrases.push({ stems: phrase, worth, length });
    };
    words.forEach((word, at) => {
      add(at, 1, [typed[at]], 1);
      for (const pair of this.halves(word)) add(at, 1, pair.map(stem), 1);
      for (const longer of new Set(this.longerWords(word).map(stem))) add(at, 1, [longer], LONGER_WORD);
      if (words[at + 1] && !isFiller(word)) add(at, 2, [stem(word + words[at + 1])], 1);
      for (const row of this.synonyms) {
        const match = row.typed.find((phrase) => phrase.every((part, offset) => part === typed[at + offset]));
        for (const phrase of match ? row.found : []) add(at, match.length, phrase, SYNONYM);
      }
    });
    const telling = terms.filter(({ word }) => !isFiller(word));
    return telling.length ? telling : terms;
  }
}
