/** Runs Seqsmith models. Every call is synchronous, so give long work to a worker. Offsets count UTF-16 units. */

/** A file's content: from `readFile`, `fetch` or a file input. */
export type Source = ArrayBuffer | ArrayBufferView | { arrayBuffer(): Promise<ArrayBuffer> };

export interface LoadOptions {
  /** The package's `seqsmith.wasm`, if a bundler has moved it: its address, its content or the compiled module. */
  wasm?: string | object;
  /** Is told what was skipped or cut. The default is `console.warn`. */
  onWarning?: (message: string) => void;
}

/** Name the kind of model, as in `load<Tagger>(bytes)`, or tell the kinds apart by `task`. */
export function load<Kind extends Model | Classifier<string[]> = Model>(source: Source | Promise<Source>, options?: LoadOptions): Promise<Kind>;

export type Model = LanguageModel | Seq2SeqModel | Tagger | Segmenter | Classifier | Ranker;

export class SeqsmithError extends Error {
  readonly code: "bad_input" | "bad_setting" | "bad_model" | "newer_format" | "no_memory" | "internal_error";
}

interface Loaded<Task extends string> {
  readonly task: Task;
  /** Its sizes, its labels and so on. */
  readonly info: Readonly<Record<string, unknown>>;
  /** Lets go of its memory, which otherwise goes when the model is collected. */
  close(): void;
}

export interface Score {
  /** In nats; -Infinity for an answer that the model cannot give. */
  logprob: number;
  per_symbol: number[];
}

interface Scoring<Input, Answer> {
  score(input: Input, answer: Answer): Score;
  score(pairs: Iterable<readonly [Input, Answer]>): Score[];
}

export interface Sampling {
  temperature?: number;
  top_k?: number;
  top_p?: number;
  /** The same seed gives the same text. */
  seed?: number | bigint;
}

export interface GenerationSettings extends Sampling {
  prompt?: string;
  /** Symbols to write or, from a model of lines, the most in an item. */
  length?: number;
  greedy?: boolean;
  min_p?: number;
  repetition_penalty?: number;
  repetition_window?: number;
  stop?: string | readonly string[];
  /** Texts that are not to be copied. */
  novel?: readonly string[];
  novel_span?: number;
}

export interface Piece {
  /** Which of the texts this belongs to. */
  index: number;
  text: string;
  /** These three run in step, and are empty without the setting `logprobs`. */
  symbols: string[];
  logprobs: number[];
  /** Best first. */
  alternatives: { symbols: string[]; logprobs: number[] }[];
  finish: "stop" | "length" | null;
  written: number;
}

export interface LanguageModel extends Loaded<"lm"> {
  /** The continuation of the prompt or, with `count`, a list of that many. */
  generate(settings: GenerationSettings & { count: number }): string[];
  generate(settings?: GenerationSettings): string;
  /** One text as it is written. Leaving the loop ends the work. */
  stream(settings?: GenerationSettings): Generator<string, void>;
  /** Several texts as they are written, with the scores of their symbols and of `logprobs` alternatives. */
  compose(settings?: GenerationSettings & { count?: number; logprobs?: number }): Generator<Piece, void>;
  score(text: string): Score;
  score(texts: Iterable<string>): Score[];
  embed(text: string): Float32Array;
  embed(texts: Iterable<string>): Float32Array[];
}

/** An `ImageData`, or the same with one byte of grey for each pixel. */
export interface Pixels {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray;
}

export interface SearchSettings extends Sampling {
  beam?: number;
  n_best?: number;
  length_penalty?: number;
  max_length?: number;
  no_repeat_ngram?: number;
  copy_unknown?: boolean;
  sample?: boolean;
  /** Every output begins with it. A list has one for each input. */
  prefix?: string | readonly string[];
  alignments?: boolean;
  /** Such as a language or `V;PST`. A list has one for each input. Without it, one follows each text after a tab. */
  condition?: string | readonly string[];
  /** A less likely `output` is null. */
  min_probability?: number;
}

export interface Candidate {
  output: string;
  /** That it is right. */
  probability: number;
  logprob: number;
  score: number;
  truncated: boolean;
  alignment?: { source: string[]; target: string[]; attention: number[][]; links: number[] };
}

export interface Prediction extends Omit<Candidate, "output"> {
  output: string | null;
  origin: "lexicon" | "network";
  /** The source's symbols that the model has never seen, each with its plain form if the model knows one. */
  unseen: { symbol: string; read_as: string | null }[];
  n_best: Candidate[];
}

/** `text` is the input's `slice(start, end)`. */
export type Word = { text: string; start: number; end: number } & (
  | ({ kind: "word" } & Prediction)
  | { kind: "number" | "symbol" | "punctuation"; output: null }
);

export interface Transcription {
  output: string;
  /** That all of its words are right. */
  probability: number;
  words: Word[];
}

export interface Seq2SeqModel extends Loaded<"seq2seq">, Scoring<string | Pixels, string> {
  /** Of running text, word by word. */
  predict(text: string, settings: SearchSettings & { words: true }): Transcription;
  predict(texts: Iterable<string>, settings: SearchSettings & { words: true }): Transcription[];
  predict(input: string | Pixels, settings?: SearchSettings): Prediction;
  predict(inputs: Iterable<string | Pixels>, settings?: SearchSettings): Prediction[];
}

/** `text` is the input's `slice(start, end)`. */
export interface Entity {
  label: string;
  text: string;
  start: number;
  end: number;
  confidence: number;
  /** That its label and both ends are right. */
  probability: number;
}

export interface Tagging {
  output: string[];
  tokens: string[];
  confidences: number[];
  entities: Entity[];
}

export interface Redaction {
  /** The text, with `[LABEL]` in the place of each entity. */
  output: string;
  entities: Entity[];
}

export interface TaggerSettings {
  /** Each text is one sentence, already split at spaces. */
  tokenized?: boolean;
}

export interface Tagger extends Loaded<"tagger">, Scoring<string | readonly string[], readonly string[]> {
  predict(text: string, settings: TaggerSettings & { redact: true }): Redaction;
  predict(texts: Iterable<string>, settings: TaggerSettings & { redact: true }): Redaction[];
  predict(text: string, settings?: TaggerSettings): Tagging;
  /** Each input is a text, or a list of tokens. */
  predict(inputs: Iterable<string | readonly string[]>, settings?: TaggerSettings): Tagging[];
}

export interface Segmentation {
  output: string[];
  offsets: [start: number, end: number][];
  confidences: number[];
}

export interface Segmenter extends Loaded<"segmenter">, Scoring<string, readonly string[]> {
  /** The words of `dictionary` are kept whole. */
  predict(text: string, settings?: { dictionary?: readonly string[] }): Segmentation;
  predict(texts: Iterable<string>, settings?: { dictionary?: readonly string[] }): Segmentation[];
}

export interface Choice {
  output: string;
  probability: number;
}

export interface Abstaining {
  n_best?: number;
  /** A less likely `output` is null. */
  min_probability?: number;
}

export interface Classification<Output = string> {
  output: Output | null;
  /** That it is right. */
  probability: number;
  n_best: Choice[];
  /** With `explain`: what each label's log-odds lose without a word, which is the input's `slice(start, end)`. */
  words?: { text: string; start: number; end: number; label: string; weight: number }[];
}

/** A multi-label model is a `Classifier<string[]>`, and has `info.multi_label`. */
export interface Classifier<Output = string> extends Loaded<"classifier">, Scoring<string, Output> {
  predict(text: string, settings?: Abstaining & { explain?: boolean }): Classification<Output>;
  predict(texts: Iterable<string>, settings?: Abstaining & { explain?: boolean }): Classification<Output>[];
}

/** A query and a candidate, or both with a tab between. */
export type Pair = readonly [query: string, candidate: string] | string;

export interface Hits {
  /** `number` is the place among the candidates, and `line` that in their file. */
  output: { text: string; score: number; number: number; question: string | null; line: number | null }[] | null;
  /** The best one's score. */
  probability: number;
}

export interface Searching extends Abstaining {
  /** Texts, or questions with their answers. They are needed unless the model holds some. */
  candidates?: readonly (string | readonly [question: string, answer: string])[];
}

export interface Ranker extends Loaded<"ranker">, Scoring<Pair, boolean> {
  /** Each query's `n_best` candidates; 3 by default. Give `{}` to a model that holds its candidates. */
  predict(query: string, settings: Searching): Hits;
  predict(queries: Iterable<string>, settings: Searching): Hits[];
  /** The probability that each candidate answers its query. */
  predict(pair: string): { output: number };
  predict(pairs: Iterable<Pair>): { output: number }[];
}
