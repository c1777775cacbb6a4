"""Prompts whose answers take about 70 to 200 tokens, so that a limit of 60 cuts them."""

# ruff: noqa: RUF001 - Chinese has commas of its own

# The wordings and the rules for joining were chosen on these.
TUNING = {
    "prose": [
        "In one paragraph of four sentences, explain why the sky is blue.",
        "Write a story of four sentences about a lighthouse keeper.",
        "Write a short email, of about 70 words, that asks a landlord to mend a heater.",
        "In one paragraph of four sentences, explain how vaccines work.",
        "In one paragraph of four sentences, explain what inflation is.",
        "Write a story of four sentences about a fox who finds a key.",
    ],
    "list": [
        "List six tips for sleeping well, one short sentence each. No introduction.",
        "Give seven numbered steps for making tea, one short sentence each.",
        "List the eight planets, each with one short fact. No introduction.",
        "List six ways to save money, one short sentence each. No introduction.",
        "Give seven numbered steps for changing a tyre, one short sentence each.",
        "List the seven continents, each with one short fact. No introduction.",
    ],
    "table": [
        "Make a Markdown table of eight countries with their capital and currency. Only the table.",
        "Make a Markdown table of the numbers 1 to 8 with their square and cube. Only the table.",
        "Write CSV with a header and eight rows: fruit, colour, season, taste. Only the CSV.",
        "Make a Markdown table of eight elements with symbol and atomic number. Only the table.",
        "Make a Markdown table of the twelve months with their number of days. Only the table.",
        "Make a Markdown table of six animals with their habitat and diet. Only the table.",
    ],
    "code": [
        "Write a Python function for binary search. Only the code, with no comments.",
        "Write a JavaScript class Stack with push, pop, peek, size and clear. Only the code.",
        "Write SQL that creates the tables customers and orders, five columns each. Only the SQL.",
        "Write a Python function that merges two sorted lists. Only the code, with no comments.",
        "Write a Python class BankAccount with deposit, withdraw and balance. Only the code.",
        "Write bubble sort as a C function. Only the code, with no comments.",
    ],
    "json": [
        "Give a JSON array of four books, each with title, author and year. Only the JSON.",
        "Give a JSON object for a person: name, age, address, phones and hobbies. Only the JSON.",
        "Give a package.json with four scripts and three dependencies. Only the JSON.",
        "Give a JSON array of four cities, each with name, country and population. Only the JSON.",
        "Give a JSON object for a pancake recipe: name, ingredients and steps. Only the JSON.",
        "Give a JSON array of four films, each with title, director and year. Only the JSON.",
    ],
    "cjk": [
        "请用四句话介绍长城。",
        "富士山について三つの文で説明してください。",
        "请列出五条学习英语的建议，每条一句话。",
        "请用四句话介绍大熊猫。",
        "请用四句话说明为什么要多喝水。",
        "请列出五条保护环境的建议，每条一句话。",
    ],
}

# The reported figure comes from these alone.
HELD_OUT = {
    "prose": [
        "Write a product description, of about 70 words, for a steel water bottle.",
        "In four sentences, say why the Roman Empire fell.",
        "Write a short note, of about 70 words, that thanks a teacher.",
        "Write a poem of twelve lines about rain.",
        "In four sentences, compare trains and planes for a long journey.",
    ],
    "list": [
        "List eight questions to ask at a job interview. No introduction.",
        "List six programming languages, each with what it is best for. No introduction.",
        "Give six numbered steps for planting a tree, one short sentence each.",
        "List thirty animals as a numbered list. Only the names.",
        "List six rules for a safe password, one short sentence each. No introduction.",
    ],
    "table": [
        "Make a Markdown table of six HTTP status codes with name and meaning. Only the table.",
        "Write CSV with a header and eight rows: name, department, city, age. Only the CSV.",
        "Make a Markdown table of seven rivers with continent and length. Only the table.",
        "Make a Markdown table of ten English verbs with their past forms. Only the table.",
        "Write CSV with a header and seven rows: date, product, quantity, price. Only the CSV.",
    ],
    "code": [
        "Write FizzBuzz as a Go program. Only the code, with no comments.",
        "Write an HTML form with fields for name, email and message. Only the form.",
        "Write CSS for a button, with hover, focus and disabled states. Only the CSS.",
        "Write a Java class Point with a constructor, getters and toString. Only the code.",
        "Write a docker-compose.yml with a web service and Postgres. Only the YAML.",
    ],
    "json": [
        "Give a JSON object for an order: id, customer, two items and total. Only the JSON.",
        "Give a JSON array of four tasks, each with id, title and done. Only the JSON.",
        "Give a JSON Schema for a user with name, email, age and tags. Only the JSON.",
        "Give a JSON object with a weather forecast for three days. Only the JSON.",
        "Give a JSON object that maps twelve colours to their hex codes. Only the JSON.",
    ],
    "cjk": [
        "请用四句话介绍春节。",
        "寿司について三つの文で説明してください。",
        "京都の魅力を三つの文で紹介してください。",
        "김치를 세 문장으로 설명해 주세요.",
        "서울을 세 문장으로 소개해 주세요.",
    ],
}
