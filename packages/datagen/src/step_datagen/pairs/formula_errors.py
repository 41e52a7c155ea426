"""What a spreadsheet saves in the place of a text that it took for a formula."""

import re

# Excel's, LibreOffice's and Google Sheets'. They are listed because `#WOW!` is somebody's text.
_WORDS_BY_LANGUAGE = {
    "English": "NAME REF VALUE DIV/0 NUM NULL ERROR SPILL CALC FIELD BLOCKED CONNECT BUSY UNKNOWN "
    "EXTERNAL PYTHON TIMEOUT",
    "Czech, Slovak": "NÁZEV NÁZOV ODKAZ HODNOTA DĚLENÍ_NULOU DELENIENULOU ČÍSLO NEPLATNÝ PŘESAH",
    "Danish, Norwegian": "NAVN REFERENCE VÆRDI VERDI DIVISION/0 NUL OVERLØB OVERFLYT",
    "Dutch": "NAAM VERW WAARDE DEEL/0 GETAL LEEG OVERLOOP OVERLOPEN BEREKENEN",
    "Finnish": "NIMI VIITTAUS ARVO JAKO/0 LUKU TYHJÄ PUUTTUU LEVITTYMINEN",
    "French": "NOM VALEUR NOMBRE EPARS PROPAGATION DÉBORDEMENT CHAMP INCONNU",
    "German": "BEZUG WERT ZAHL ÜBERLAUF KALK FELD",
    "Greek": "ΟΝΟΜΑ ΌΝΟΜΑ ΑΝΑΦ ΤΙΜΗ ΔΙΑΙΡ/0 ΔΙΑΙΡ./0 ΑΡΙΘ ΚΕΝΟ",
    "Hungarian": "NÉV HIV ÉRTÉK ZÉRÓOSZTÓ SZÁM NULLA KITÖLTÉS",
    "Italian": "NOME RIF VALORE NULLO ESPANSIONE",
    "Japanese, Chinese, Korean": "スピル 溢出 溢位 분산",
    "Polish": "NAZWA ADR ARG DZIEL/0 LICZBA ZERO N/D ROZLANIE",
    "Portuguese, Spanish": "VALOR NÚM NULO DESBORDAMIENTO DESPEJAR TRANSPOSIÇÃO",
    "Russian": "ИМЯ ССЫЛКА ССЫЛ ЗНАЧ ДЕЛ/0 ЧИСЛО ПУСТО ПЕРЕНОС ВЫЧИСЛ",
    "Swedish": "NAMN REFERENS VÄRDEFEL OGILTIGT SKÄRNING SAKNAS",
    "Turkish": "AD BAŞV DEĞER SAYI/0 BÖL/0 SAYI BOŞ TAŞMA",
}
_WORDS = {word for words in _WORDS_BY_LANGUAGE.values() for word in words.split()}
_NOT_AVAILABLE = {
    *("#N/A", "#NV", "#N/D", "#N/B", "#I/T", "#Н/Д", "#Δ/Υ", "#YOK", "#HIÁNYZIK"),
    *("#NENÍ_K_DISPOZICI", "#NEDOSTUPNÝ", "#GETTING_DATA"),
}
_WITH_A_MARK = re.compile(r"#[¡¿]?(.+?) ?[!?]")
_LIBREOFFICE_CODE = re.compile(r"(?:Err|Fehler|Fout|Erro|Errore|Błąd|Chyba|Ошибка) ?:5\d\d")


def is_formula_error(cell: str) -> bool:
    cell = cell.strip()
    if marked := _WITH_A_MARK.fullmatch(cell):
        return marked[1] in _WORDS
    return cell in _NOT_AVAILABLE or bool(_LIBREOFFICE_CODE.fullmatch(cell))
