"""The functions that a template may call. A job that calls any other is refused at validation."""

_LANGUAGE = """
    and call eq executeTemplate ge gt html index js le len lt ne not or print printf println slice
    urlquery
"""
_INPUTS = """
    env envOrDefault file key keyExists keyOrDefault ls mustEnv node nodes nomadService
    nomadServices nomadVar nomadVarExists nomadVarList nomadVarListSafe safeLs safeTree service
    services sockaddr tree
"""
_HELPERS = """
    add base64Decode base64Encode base64URLDecode base64URLEncode byKey byMeta byTag contains
    containsAll containsAny containsNone containsNotAll divide explode explodeMap hmacSHA256Hex in
    indent join loop maximum md5sum mergeMap mergeMapWithOverride minimum modulo multiply parseBool
    parseFloat parseInt parseJSON parseUint parseYAML regexMatch regexReplaceAll replaceAll scratch
    sha256Hex split splitToMap subtract timestamp toJSON toJSONPretty toLower toTitle
    toUnescapedJSON toUnescapedJSONPretty toUpper toYAML trim trimPrefix trimSpace trimSuffix
"""
_SPRIG = """
    abbrev abbrevboth add add1 add1f addf adler32sum ago all any append atoi b32dec b32enc b64dec
    b64enc base biggest buildCustomCert camelcase cat ceil chunk clean coalesce compact concat
    contains decryptAES deepCopy deepEqual default derivePassword dict dig dir div divf duration
    durationRound empty encryptAES ext fail first float64 floor fromJson genCA genCAWithKey
    genPrivateKey genSelfSignedCert genSelfSignedCertWithKey genSignedCert genSignedCertWithKey get
    has hasKey hasPrefix hasSuffix hello indent initial initials int int64 isAbs join kebabcase keys
    kindIs kindOf last list lower max maxf merge mergeOverwrite min minf mod mul mulf mustAppend
    mustChunk mustCompact mustDateModify mustDeepCopy mustFirst mustFromJson mustHas mustInitial
    mustLast mustMerge mustMergeOverwrite mustPrepend mustPush mustRegexFind mustRegexFindAll
    mustRegexMatch mustRegexReplaceAll mustRegexReplaceAllLiteral mustRegexSplit mustRest
    mustReverse mustSlice mustToDate mustToJson mustToPrettyJson mustToRawJson mustUniq mustWithout
    must_date_modify nindent nospace omit osBase osClean osDir osExt osIsAbs pick pluck plural
    prepend push quote randInt regexFind regexFindAll regexMatch regexQuoteMeta regexReplaceAll
    regexReplaceAllLiteral regexSplit repeat replace rest reverse round semver semverCompare seq set
    sha1sum sha256sum sha512sum shuffle slice snakecase sortAlpha split splitList splitn squote sub
    subf substr swapcase ternary title toDate toDecimal toJson toPrettyJson toRawJson toString
    toStrings trim trimAll trimPrefix trimSuffix trimall trunc tuple typeIs typeIsLike typeOf uniq
    unixEpoch unset until untilStep untitle upper urlJoin urlParse values without wrap wrapWith
"""

VAULT_FUNCTIONS = frozenset(("pkiCert", "secret", "secrets"))
SUPPORTED = VAULT_FUNCTIONS | frozenset(
    (_LANGUAGE + _INPUTS + _HELPERS).split() + [f"sprig_{name}" for name in _SPRIG.split()]
)
