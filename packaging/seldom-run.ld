/* Keeps the code of each feature together, away from what every gateway runs.

   Linux maps 64 KiB of a program around each page that is touched. If the functions of all features lay mixed, nearly
   the whole program would be resident. Each line gathers one feature, which then takes memory only if it is used.
   A pattern is a piece of a mangled name: the length of a crate's or a module's name, and then that name. */
SECTIONS {
    .text.seldom : {
        *(.text.*postgres* .text.*9canwarren5fleet* .text.*3cli5fleet* .text.*3cli6unpack* .text.*8minisign* .text.*6scrypt*)
        *(.text.*7parquet* .text.*9canwarren5table* .text.*3cli6output* .text.*3cli4scan* .text.*3cli8estimate*)
        *(.text.*13clap_complete* .text.*11clap_mangen* .text.*4roff* .text.*9rpassword*)
        *(.text.*5gimli* .text.*9addr2line* .text.*14rustc_demangle* .text.*11miniz_oxide* .text.*12backtrace_rs*)
        *(.text.*3log3mf4* .text.*3log3blf* .text.*3log3asc* .text.*3log3trc* .text.*7zlib_rs* .text.*6flate2*)
        *(.text.*9canwarren8recorder*)
        *(.text.*6rustls* .text.*12tokio_rustls* .text.*16rustls_pki_types* .text.*6webpki* .text.*4ring* .text.*9untrusted*)
        *(.text.*6remote* .text.*9canwarren5order* .text.*15minisign_verify*)
        *(.text.*9canwarren6uplink* .text.*9canwarren6client* .text.*5codec5batch*)
        *(.text.*6argon2* .text.*6blake2* .text.*3phc*)
        *(.text.*9canwarren4obdb* .text.*7signals7profile* .text.*9canwarren4poll* .text.*7gateway7polling*)
        *(.text.*9canwarren10expression* .text.*9canwarren7capture* .text.*10regex_lite*)
        *(.text.*4http7history* .text.*17prometheus_client* .text.*4http7explain*)
        *(.text.*5hyper* .text.*8httparse*)
        *(.text.*9canwarren4mqtt* .text.*4wire4mqtt*)
        *(.text.*9canwarren4amqp* .text.*12amq_protocol* .text.*18amq_protocol_types* .text.*14cookie_factory*)
        *(.text.*4neli* .text.*9socketcan* .text.*6source6socket*)
        *(.text.*10serde_json*)
        *(.text.*4toml* .text.*11toml_parser* .text.*13serde_spanned* .text.*13toml_datetime*)
    }
} INSERT AFTER .text;
