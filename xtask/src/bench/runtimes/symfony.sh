cat >fpm.conf <<END
error_log = $PWD/fpm.log
[shop]
user = root
listen = $PWD/fpm
pm = static
pm.max_children = 1
END
# In $BIN, `php` has the libraries, and a folder named after a date has the extensions.
# opcache would leave a template uncached for two seconds after Twig has compiled it.
$as_server php-fpm8.4 -n -F -R -y $PWD/fpm.conf -d include_path=$BIN/php -d extension_dir=$(echo $BIN/20*) \
    -d extension=ctype -d extension=mbstring -d zend_extension=opcache -d opcache.file_update_protection=0 &
started=$!

cat >nginx.conf <<END
daemon off; master_process off; pid $PWD/pid; events {}
http {
    $(for kind in client_body proxy fastcgi uwsgi scgi; do echo "${kind}_temp_path $PWD/temporary;"; done)
    access_log off;
    server {
        listen 127.0.0.1:80;
        location / {
            fastcgi_pass unix:$PWD/fpm;
            fastcgi_param SCRIPT_FILENAME $shop/index.php;
            fastcgi_param CACHE $PWD/templates;
            fastcgi_param REQUEST_METHOD \$request_method;
            fastcgi_param REQUEST_URI \$request_uri;
            fastcgi_param QUERY_STRING \$query_string;
        }
    }
}
END
nginx -e $PWD/nginx.log -c $PWD/nginx.conf &
started="$started $!"
