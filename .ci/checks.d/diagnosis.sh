# The kind must be right on at least 95% of the labelled failures that the rules were written from.
../shared/cases/score ../shared/cases/errors.jsonl --command '.venv/bin/ukemi diagnose --jsonl -' | awk '
  { print }
  $2 == "cases:" { right = $5 + 0 }
  END { if (right < 95) { print "the kind must be right on at least 95% of the cases"; exit 1 } }'
