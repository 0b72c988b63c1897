// The URL fragment names the view (#flights, #recordings or #tracks) and holds its parameters.

const views = {
  flights: new FlightsView(document.getElementById("flights")),
  recordings: new RecordingsView(document.getElementById("recordings")),
  tracks: new TrackEditor(document.getElementById("tracks")),
};

function showRequestedView() {
  const [requested, query] = location.hash.slice(1).split("?");
  const current = Object.hasOwn(views, requested) ? requested : "flights";
  for (const name of Object.keys(views)) {
    document.getElementById(name).hidden = name !== current;
    document.querySelector(`nav [href="#${name}"]`).setAttribute("aria-current", name === current);
  }
  if (rpc.hasContact) views[current].enter(new URLSearchParams(query));
}

rpc.onContactChange = () => {
  document.body.classList.toggle("offline", !rpc.hasContact);
  document.getElementById("offline").hidden = rpc.hasContact;
  const badge = document.getElementById("connection");
  badge.classList.toggle("up", rpc.hasContact);
  setText(badge, rpc.hasContact ? location.host : "No contact");
  views.flights.render();
  views.tracks.synchronize();
  showRequestedView();
};
addEventListener("hashchange", showRequestedView);
showRequestedView();
rpc.connect();
