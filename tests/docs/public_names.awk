# Prints the types, constants and free functions that a header declares outside namespace detail,
# apart from its specialisations in std.
# clang-format starts each in the first column.
/^namespace (.*detail|std) \{/ { hidden = 1; depth = 0 }
hidden {
  depth += gsub(/\{/, "") - gsub(/\}/, "")
  hidden = depth > 0
  next
}
{ gsub(/\[\[[^]]*\]\] |alignas\([0-9]+\) /, "") }
!/^[A-Za-z]/ || /^(namespace|template)/ { next }
/^(class|struct) [A-Za-z]+;/ { next }  # Listed under the header that defines it.
/^(class|struct|enum|using) / { sub(/^[a-z ]+/, ""); sub(/[ ;].*/, "") }
{ sub(/( =|\().*/, ""); print $NF }
