/* Every pattern must run in linear time. So each repetition is bounded, or ends the match, or
 * can be entered only at the start of its run. */
#include "redact/patterns.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "redact/private_key.h"

/* Matches only at the start of a word. An escape such as \n or %3D also counts as a boundary. */
#define AFTER(class) "(?<!" class "(?<!\\\\[nrt])(?<!%[0-9A-F]{2}))"
#define START AFTER("[A-Za-z0-9]")
#define ALNUM "[A-Za-z0-9]"
#define BASE64 "[A-Za-z0-9+/]"

/* Between a key's lines there may be quotes, indentation, line numbers, diff markers or a
 * literal \n. */
#define KEY_GAP "(?:\\\\[nr]|[^A-Za-z0-9+/-]|(?<=\\n)-(?!-)|\\d{1,7}(?=[\\t:])){1,40}+"
#define KEY_HEADER "(?:Proc-Type|DEK-Info|Version|Comment): [^\\n\\\\]{1,100}+"
#define PRIVATE_KEY                                                                           \
    "-----BEGIN[ A-Z0-9]{0,30} PRIVATE KEY(?: BLOCK)?-----"                                   \
    "(?=(?:" KEY_GAP ")?(?:" KEY_HEADER "|" BASE64 "{12})|(?:[^-]|-(?!-)){0,200}?(?<!" BASE64 \
    ")" BASE64 "{40})"                                                                        \
    "(?:(?:[^-]{1,999}+|-(?!----)){1,32}+-----END[ A-Z0-9]{1,50}+-----"                       \
    "|(?:(?:" KEY_GAP ")?(?:" KEY_HEADER "|" BASE64 "{16,}+=*|" BASE64 "++=*\\z))++)"

/* The password must be neither a port number nor a template placeholder. */
#define URL_USER "://[^\\s:/?#,\"'<>]{0,256}+:\\K"
#define URL_PASSWORD                                                                        \
    "(?!\\d{1,5}+[]?#,;)|\\\\]|\\$[{(]|\\$(?:[A-Z_]++|[a-z_]++)@|#?\\{|%s@|%\\(|\\*++@|\\[" \
    "REDACTED:"                                                                             \
    "|sandpit-\\w++-placeholder)[^\\s/\"'<>]{1,256}"
/* A base64 password may contain a slash, provided that the user name cannot be a host name. */
#define URL_BARE_USER "://(?!localhost:)[\\w-]{0,256}+:\\K(?!\\d*+(?:/|\\z))"

/* Excludes a URL's credentials, git@host:path, name@1.2.3-beta.rc, icon@2x.png, x@self.w and
 * getty@tty1.service. Lines and words without an @ are skipped whole, which is several times
 * faster than trying each position. */
#define LOCAL "[\\w.%+\\x80-\\xff-]"
#define NO_EMAIL                                                               \
    "(?:://[^\\s/@,\"']{1,512}+@|(?:(?<![^\\n])[^@\\n]++|(?<!" LOCAL ")" LOCAL \
    "++)(?!@))(*SKIP)(*FAIL)"
#define EMAIL_START AFTER("[\\w.%+\\\\\\x80-\\xff-]") "(?!git@)"
#define EMAIL                                                                                 \
    EMAIL_START LOCAL "{1,64}+@(?!\\d++\\.\\d|\\dx\\.|self\\.)"                               \
                      "(?:[A-Za-z0-9\\x80-\\xff-]{1,63}+\\.){1,8}(?!(?:service|socket|timer|" \
                      "target)\\b)[A-Za-z]{2,24}+(?![\\w(-])"

#define OWN_NUMBER "(?<![\\w.-](?<!\\\\[nrt])(?<![A-Za-z]\\.))"
#define NUMBER_END "(?![\\w]|[.-]\\w)"

/* Validates the Luhn checksum. */
static size_t check_card(const char *match, size_t length)
{
    unsigned sum = 0, count = 0;
    for (size_t i = length; i-- > 0;) {
        if (!isdigit((unsigned char)match[i]))
            continue;
        unsigned digit = (unsigned)(match[i] - '0') << count++ % 2;
        sum += digit / 10 + digit % 10;
    }
    return sum % 10 == 0 ? length : 0;
}

static size_t check_phone(const char *match, size_t length)
{
    size_t digits = 0;
    for (size_t i = 0; i < length; i++)
        if (isdigit((unsigned char)match[i]))
            digits++;
    return digits >= 10 && digits <= 15 ? length : 0;
}

static size_t iban_length(const char *country)
{
    static const char lengths[] =
        "AD24AE23AL28AT20AZ28BA20BE16BG22BH22BR29BY28CH21CR22CY28CZ24DE22DK18DO28EE20EG29ES24FI18"
        "FO18FR27GB22GE22GI23GL18GR27GT28HR21HU28IE22IL23IQ23IS26IT27JO30KW30KZ20LB28LC32LI21LT20"
        "LU20LV21LY25MC27MD24ME22MK19MR27MT31MU30NL18NO15PK24PL28PS29PT25QA29RO24RS22RU33SA24SC31"
        "SD18SE24SI19SK24SM27ST25SV28TL23TN24TR26UA29VA22VG24XK20";
    const char *found = memmem(lengths, sizeof lengths, country, 2);
    return found ? strtoul(found + 2, NULL, 10) : 0;
}

static unsigned add_to_remainder(unsigned remainder, char character)
{
    return isdigit((unsigned char)character)
               ? (remainder * 10 + (unsigned)(character - '0')) % 97
               : (remainder * 100 + (unsigned)(character - 'A' + 10)) % 97;
}

/* Validates an IBAN's length and checksum. The match may extend into the next word, which is
 * left out. */
static size_t check_iban(const char *match, size_t length)
{
    size_t wanted = iban_length(match), end = 4, count = 4;
    unsigned remainder = 0;
    for (; end < length && count < wanted; count += match[end++] != ' ')
        remainder = match[end] == ' ' ? remainder : add_to_remainder(remainder, match[end]);
    for (size_t i = 0; i < 4; i++)
        remainder = add_to_remainder(remainder, match[i]);
    return count == wanted && remainder == 1 && (end == length || match[end] == ' ') ? end : 0;
}

const struct format formats[] = {
    { "private_key", .pattern = PRIVATE_KEY, .find_spans = private_key_split },
    { "private_key", .pattern = "-----END[ A-Z0-9]{0,30} PRIVATE KEY(?: BLOCK)?-----",
      .find_spans = private_key_find_before_end },
    { "aws_key", .pattern = "(?<![A-Z0-9])A[KS]IA[A-Z0-9]{16}(?![A-Z0-9])" },
    { "aws_key", .pattern = "(?i)(?:secret_?access_?|aws_secret_)key[\"' \\t\\\\]{0,40}+[:=>]"
                            "[\"' \\t\\\\]{0,40}+\\K" BASE64 "{40,}+" },
    { "github_token", .pattern = "gh[pousr]_" ALNUM "{30,}+|github_pat_\\w{40,}+" },
    { "anthropic_key",
      .pattern = "sk-ant-(?:[a-z]{2,8}+\\d\\d-[\\w-]{20,}+|(?<![a-z]sk-ant-)[\\w-]{32,}+)" },
    { "openai_key",
      .pattern = START "sk-(?:(?:proj|svcacct|admin|None)-[\\w-]{20,}+|" ALNUM "{32,}+)" },
    { "slack_token", .pattern = "x(?:ox[abeoprs]|app)-\\d[\\w-]{12,}+" },
    { "slack_token", .pattern = "hooks\\.slack\\.com/services/\\K[\\w/]{20,}+" },
    { "stripe_key", .pattern = START "[sr]k_(?:live|test)_" ALNUM "{20,}+" },
    { "stripe_key", .pattern = "whsec_" BASE64 "{24,}+" },
    { "google_key", .pattern = START "AIza[\\w-]{35,}+" },
    { "google_key", .pattern = "ya29\\.[\\w-]{30,}+" },
    { "google_key", .pattern = "GOCSPX-[\\w-]{24,}+" },
    { "jwt", .pattern = AFTER("[\\w-]") "eyJ[\\w-]{8,}+\\.e[\\w-]{2,}+\\.[\\w-]*+" },
    { "url_password", .pattern = URL_USER URL_PASSWORD "(?=@[\\w[])",
      .unfinished = URL_USER "(?!\\d++\\z|[^@]{0,256}+@[\\w[])" URL_PASSWORD "\\z" },
    { "url_password",
      .pattern = URL_BARE_USER "(?=[A-Za-z0-9+]{0,256}+/)" BASE64 "{8,256}+={0,2}+(?=@[\\w[])",
      .unfinished = URL_BARE_USER BASE64 "{1,256}+={0,2}+@?\\z" },

    { "email", .is_personal = true, .pattern = NO_EMAIL "|" EMAIL,
      .unfinished = EMAIL_START "(?:" LOCAL "{4,64}+|" LOCAL "{1,64}+@" LOCAL "{0,256}+)\\z" },
    { "phone", .is_personal = true, .check = check_phone,
      .pattern = "(?<![\\w+/])\\+[1-9](?:\\d{9,14}+|\\d{0,2}+[ -]?(?:\\(\\d{1,4}\\)[ -]?|(?<=[ -]))"
                 "\\d{1,11}+(?:[ -]\\d{2,8}+){0,5})" NUMBER_END },
    { "phone", .is_personal = true,
      .pattern = OWN_NUMBER "(?:1-)?(?:\\([2-9]\\d\\d\\) ?\\d{3}[ -]|[2-9]\\d\\d([.-])\\d{3}\\1)"
                            "\\d{4}" NUMBER_END },
    /* Lists each card network's prefixes and lengths, because one random number in ten passes
     * Luhn. */
    { "card_number", .is_personal = true, .check = check_card,
      .pattern = OWN_NUMBER
      "(?:(?:4\\d{3}|5[1-5]\\d\\d|2[2-7]\\d\\d|6011|6[245]\\d\\d|35\\d\\d)"
      "([ -]?)\\d{4}\\1\\d{4}\\1\\d{4}"
      "|3[47]\\d\\d([ -]?)\\d{6}\\2\\d{5}|3[068]\\d\\d([ -]?)\\d{6}\\3\\d{4})" NUMBER_END },
    { "ssn", .is_personal = true,
      .pattern = OWN_NUMBER "(?!000|666)[0-8]\\d\\d-(?!00)\\d\\d-(?!0000)\\d{4}" NUMBER_END },
    { "iban", .is_personal = true, .check = check_iban,
      .pattern = START "[A-Z]{2}\\d\\d(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?(?!\\w)" },
    { 0 },
};
