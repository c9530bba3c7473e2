// The shape of the module that explorer/ui/page_data.py writes.

export type Value = string | number | boolean | string[] | null;
export type Settings = Record<string, Value>;

/** See Setting in explorer/views/settings.py. */
export interface Setting {
  default: Value;
  when: Record<string, string[]>;
  follows: boolean;
  own: boolean;
  local: boolean;
  private: boolean;
  drawn: boolean;
  type: "model" | "prompt" | "";
}

export interface PromptOptions {
  /** Pairs of a value and its label. */
  groups: [string, string][][];
  /** Whether at most one value of each group is selected. The default is true. */
  exclusive?: boolean;
  /** Whether the model takes free text. */
  text?: boolean;
}

export interface SearchEntry {
  kind: "view" | "preset" | "symbol" | "term";
  /** These three are empty where they do not apply. */
  view: string;
  preset: string;
  formula: string;
  texts: Record<string, { title: string; detail: string; keywords: string }>;
}

/** See explorer/static_site/site_data.py. Its texts are multilingual. */
export interface Site {
  /** By view. The first scene is the default. */
  scenes: Record<string, { settings: Settings; files: string[] }[]>;
  /** By view and setting: each value with its label. */
  controls: Record<string, Record<string, [Value, string][]>>;
  /** Forward's scenes, in which the browser replaces the image. */
  templates: { settings: Settings; files: string[] }[];
  numberedStops: string[];
  workingSize: number;
}

export interface View {
  tab: string;
  specialist: boolean;
  /** By setting and language: the options until a scene sends the model's. */
  prompts: Record<string, Record<string, PromptOptions>>;
  settings: Record<string, Setting>;
  presets: Record<string, { settings: Settings; position: number | null }>;
}

export interface Quiz {
  view: string;
  settings: Settings;
  position: number;
  answer: number | null;
}

declare const data: {
  T: number;
  model: string;
  login: boolean;
  linkVersion: number;
  examples: string[];
  maxFileBytes: number;
  views: Record<string, View>;
  /** Each setting that `follows`, as the first view that shares it declares it. */
  sharedSettings: Record<string, Setting>;
  /** By id, in the order of the outputs of `collectUpdates`: the text properties in each language. */
  components: Record<string, Record<string, Record<string, unknown>>>;
  quizzes: Record<string, Quiz>;
  /** Each is a list of quizzes. Stops are counted through all of them. */
  guidedPaths: string[][];
  overview: { name: string; colour: string; figure: string; formula: string; views: string[] }[];
  searchIndex: SearchEntry[];
  texts: Record<string, Record<string, string>>;
  /** Only on the static site. */
  site: Site;
};
export default data;
