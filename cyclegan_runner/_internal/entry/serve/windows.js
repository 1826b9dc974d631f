// A measurement is shown in a window: the values that are black and white. The browser has the values themselves, so a
// new window needs no new translation.
const CT_WINDOWS = { "Soft tissue": [-160, 240], Bone: [-450, 1050], Lung: [-1350, 150] };
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);

function draw({ image, values, shape: [height, width, channels] }, low, high) {
  const pixels = new ImageData(width, height);
  const colours = [[0, 0, 0], [0, 1, 0], [0, 1, 2]][channels - 1];
  pixels.data.fill(255);
  for (const [place, channel] of colours.entries()) {
    const [black, white] = [low, high].map((ends) => ends[channel] ?? ends[0]);
    for (let at = 0; at < width * height; at++) {
      pixels.data[4 * at + place] = (255 * (values[channels * at + channel] - black)) / (white - black);
    }
  }
  const canvas = element("canvas", { width, height });
  canvas.getContext("2d").putImageData(pixels, 0, 0);
  image.src = canvas.toDataURL();
}

// Returns the fields for one window, which all of `pictures` share. `chosen` remembers it while the image stays the same.
function windowFields(title, pictures, chosen) {
  const { low, high, unit } = pictures[0];
  const group = element("fieldset");
  group.append(element("legend", { textContent: `${title}${unit && ` (${unit})`}: from black to white` }));
  const fields = low.map((_, channel) =>
    [low, high].map((ends, end) => {
      const ariaLabel = `${title}, ${low.length > 1 ? `band ${channel + 1}, ` : ""}${end ? "white" : "black"}`;
      return element("input", { type: "number", step: "any", value: chosen[title]?.[end][channel] ?? ends[channel], ariaLabel });
    }),
  );
  const apply = () => {
    const ends = [0, 1].map((end) => fields.map((pair) => pair[end].valueAsNumber));
    if (!ends[0].every((black, channel) => black < ends[1][channel])) return;
    chosen[title] = ends;
    for (const picture of pictures) draw(picture, ...ends);
  };
  for (const [channel, [black, white]] of fields.entries()) {
    group.appendChild(element("span")).append(low.length > 1 ? `Band ${channel + 1}: ` : "", black, " to ", white);
  }
  for (const [name, ends] of Object.entries(unit === "HU" && low[0] < 0 ? CT_WINDOWS : {})) {
    const onclick = () => {
      [fields[0][0].value, fields[0][1].value] = ends;
      apply();
    };
    group.append(element("button", { textContent: name, onclick }));
  }
  group.oninput = apply;
  if (chosen[title]) apply();
  return group;
}

