// @ts-check
// Keeps the visible view's settings on a precomputed scene. It must subscribe first, so main.js imports it first.
import { state, subscribe } from "../page/state.js";
import { snapToScene } from "./scenes.js";

subscribe(() => state.view && snapToScene(state.view));
