import { make } from "../player/dom.js";

/** Shows the camera in a dialog. Resolves to a PNG blob, or to null if the user cancels. */
export async function takePhoto(words) {
  const stream = await navigator.mediaDevices.getUserMedia({ video: true });
  const video = make("video", { srcObject: stream, autoplay: true, playsInline: true, muted: true });
  const shoot = make("button", { className: "shoot", disabled: true }, words.shoot);
  const cancel = make("button", {}, words.cancel);
  const dialog = make("dialog", { className: "webcam", ariaLabel: words.webcam }, video, make("div", {}, cancel, shoot));
  video.onplaying = () => (shoot.disabled = false);
  document.body.append(dialog);
  dialog.showModal();
  const photo = await new Promise((resolve) => {
    cancel.onclick = dialog.onclose = () => resolve(null);
    shoot.onclick = () => {
      const canvas = make("canvas", { width: video.videoWidth, height: video.videoHeight });
      canvas.getContext("2d").drawImage(video, 0, 0);
      canvas.toBlob(resolve, "image/png");
    };
  });
  for (const track of stream.getTracks()) track.stop();
  dialog.remove();
  return photo;
}
