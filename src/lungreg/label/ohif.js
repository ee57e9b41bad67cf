// Follows OHIF's configuration, and makes up for the gaps in MONAI Label's panel.
(() => {
  // The panel looks for its server on port 8000, whichever served the page.
  document.cookie = `MONAILABEL_SERVER_URL=${location.origin}/; path=/; SameSite=Strict`;

  // It shows nothing that the server says: no cause, no verdict and no measurement.
  function tell(text) {
    document.getElementById("lungreg-message")?.remove();
    const note = Object.assign(document.createElement("div"), { id: "lungreg-message", textContent: text });
    note.setAttribute("role", "alert");
    note.title = "Click to close";
    note.style.cssText =
      "position:fixed; z-index:9999; left:25%; right:25%; top:60px; max-height:30%; overflow:auto; padding:10px;" +
      "background:#fff3cd; color:#000; border-radius:4px; font:14px sans-serif; cursor:pointer";
    note.onclick = () => note.remove();
    if (text) document.body.append(note);
  }

  // It asks about the series that the page first showed, though the segments lie on the one shown when it connected.
  function openSeries() {
    const { viewportGridService, displaySetService } = window.services;
    const { viewports, activeViewportId } = viewportGridService.getState();
    const [shown] = viewports.get(activeViewportId).displaySetInstanceUIDs;
    if (window.cornerstone.cache.getVolume("1")?.referencedVolumeId.endsWith(shown)) {
      return displaySetService.getDisplaySetByUID(shown).SeriesInstanceUID;
    }
    const advice = "The segments belong to another series. Reload the page, show this series, and then connect.";
    tell(advice);
    throw new Error(advice);
  }

  const open = XMLHttpRequest.prototype.open;
  XMLHttpRequest.prototype.open = function (method, address, ...more) {
    const url = new URL(address, location.href);
    if (url.searchParams.has("image")) url.searchParams.set("image", openSeries());
    return open.call(this, method, url.href, ...more);
  };

  function segmentNames() {
    const { segments } = window.services.segmentationService.getSegmentation("1");
    return segments.filter(Boolean).map((segment) => ({ name: segment.label, idx: segment.segmentIndex }));
  }

  const send = XMLHttpRequest.prototype.send;
  XMLHttpRequest.prototype.send = function (body) {
    if (body instanceof FormData && body.has("params")) {
      body.set("params", JSON.stringify({ ...JSON.parse(body.get("params")), label_info: segmentNames() }));
      tell("");
      this.addEventListener("loadend", () => {
        const otherwise = this.status === 200 ? "" : "The server failed, or did not answer.";
        tell(decodeURIComponent(this.getResponseHeader("Lungreg-Message") ?? otherwise));
      });
    }
    return send.call(this, body);
  };

  // It has no button to save a label.
  function submit() {
    const volume = window.cornerstone.cache.getVolume("1");
    if (!volume) return tell("There is no label yet. Connect, and run a task or draw.");
    const form = new FormData();
    form.set("params", "{}");
    const unshared = new Uint8Array(volume.getScalarData()); // a Blob takes no shared memory
    form.set("label", new Blob([unshared]), "label.bin");
    const request = new XMLHttpRequest();
    request.open("PUT", "/datastore/label?image=");
    request.send(form);
  }

  const button = Object.assign(document.createElement("button"), { textContent: "Submit Label", onclick: submit });
  button.style.cssText = "margin:4px; padding:2px 10px; border-radius:4px; background:lightgray; color:#000";
  new MutationObserver(() => {
    if (!button.isConnected) document.querySelector(".monaiLabelPanel .settingsTable")?.after(button);
  }).observe(document.documentElement, { childList: true, subtree: true });
})();
