PYTHONDONTWRITEBYTECODE=1 PYTHONPATH=$shop:$(echo $BIN/flask-* $BIN/gunicorn-* | tr ' ' :) \
    $as_server $BIN/python3.12 -m gunicorn --bind 127.0.0.1:80 --workers 1 shop:app &
started=$!
