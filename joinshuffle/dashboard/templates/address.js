// Keep a picker's choice in the address, so that a reload or a link shows the same thing.
const address = new URL(window.location.href);
if (cb_obj.value === "{{ automatic }}") {
  address.searchParams.delete("{{ name }}");
} else {
  address.searchParams.set("{{ name }}", cb_obj.value);
}
window.history.replaceState(null, "", address);
