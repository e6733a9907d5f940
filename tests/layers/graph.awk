# Prints "A B" for each module A that uses a module B, or that lies above a layer B.

# The path that an #include names a file by, without its extension and any detail/.
function name_of(path) {
  if (path !~ /^fiberio\// && path ~ /\/src\//) sub(/\/src/, "", path)
  sub(/^(.*\/include\/fiberio|fiberio\/src|fiberio)\//, "", path)
  sub(/\.(h|cc)$/, "", path)
  sub(/detail\//, "", path)
  return path
}

function folder_of(name) { return name ~ /\// ? substr(name, 1, match(name, /\/[^\/]*$/) - 1) : "" }

# The manual groups public headers by topic. Such a header belongs with its source, in whichever
# layer that is. One in runtime/ that has no source belongs to no layer, and only passes uses on.
function module_of(name,    stem, each) {
  if (name in in_sources || !(name in is_public)) return name
  stem = substr(name, length(folder_of(name)) + 1)
  for (each = 1; each <= layer_count && name ~ /^(runtime|sync|io)\//; ++each) {
    if ((layer[each] stem) in in_sources && !((layer[each] stem) in is_public)) return layer[each] stem
  }
  return name ~ /^runtime\// ? "public/" name : name
}

FNR == 1 {
  current = name_of(FILENAME)
  known[current]
  if (FILENAME ~ /\/src\//) in_sources[current]
  if (FILENAME ~ /\/include\// && FILENAME !~ /\/detail\//) is_public[current]
}

/^#include ("|<fiberio\/)/ {
  target = name_of(substr($2, 2, length($2) - 2))
  if (target !~ /\// && $2 ~ /^"/) target = folder_of(current) "/" target
  uses[current, target]
}

END {
  layer_count = split(layers, layer)
  for (each = 2; each <= layer_count; ++each) below[layer[each]] = layer[each - 1]
  for (each = split(tools, tool); each > 0; --each) {
    below[tool[each]] = layer[layer_count]
    is_tool[tool[each]]
  }

  for (name in known) {
    module = module_of(name)
    if (module in seen || module !~ /\// || module ~ /^public\//) continue
    seen[module]
    top = substr(module, 1, index(module, "/") - 1)
    if (!(top in below) && top != layer[1]) fail(top " is no layer")
    print "layer:" top, module
    if (top in below) print module, "layer:" below[top]
    if (name in in_sources && ++modules_in[folder_of(module)] > most) {
      fail(folder_of(module) " has more than " most " modules")
    }
  }

  for (pair in uses) {
    split(pair, ends, SUBSEP)
    from = substr(ends[1], 1, index(ends[1], "/") - 1)
    to = substr(ends[2], 1, index(ends[2] "/", "/") - 1)
    if (from in is_tool && to in is_tool && from != to) fail(ends[1] " uses " ends[2])
    print module_of(ends[1]), module_of(ends[2])
  }
  exit failed
}

function fail(message) {
  print message > "/dev/stderr"
  failed = 1
}
