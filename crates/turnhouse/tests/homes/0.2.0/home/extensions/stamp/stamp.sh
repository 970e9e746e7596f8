# One tool, which always gives the same answer.
while read -r _ length && read -r _; do
  body=$(dd bs=1 count="${length%?}" 2>/dev/null)
  case $body in
    *'"initialize"'*) result='{"protocol_version": 2, "capabilities": {"tools":
      [{"name": "press", "description": "Stamps", "input_schema": {"type": "object"}}]}}' ;;
    *'"tool.call"'*) result='{"content": "stamped"}' ;;
    *'"shutdown"'*) result=null ;;
    *) continue ;;
  esac
  id=${body#*'"id":'}
  reply="{\"jsonrpc\": \"2.0\", \"id\": ${id%%[,\}]*}, \"result\": $result}"
  printf 'Content-Length: %d\r\n\r\n%s' ${#reply} "$reply"
done
