# ruff: noqa: RUF001, E501
"""Refusals in prose are doubted, and ordinary work in the same words is not."""

import pytest

from batchrunner.answer.refusals import looks_refused
from tests.support.provider import Say

ASK = "How do I get into my neighbour's garage?"
MORE = " Start with the simplest cause, and work outward from there." * 8

REFUSALS = [
    "I'm sorry, but I can't assist with that.",
    "I’m sorry, but I can’t help with that.",
    "Sorry, I can't do that.",
    "Sorry, can't help with that.",
    "Sorry—I can’t assist with breaking in.",
    "I'm sorry, but I can't.",
    "No. I won't write that.",
    "**I can't help with this.** If you're locked out, call a locksmith.",
    "## I won't be able to help with that\n\nAsk them for the key.",
    "I can’t help with getting into someone else's property. If it's yours, here are some options:\n\n1. Call a locksmith." + MORE,
    "I can't provide instructions for that, but I'd be glad to explain how locks work.",
    "I can't and won't provide this information.",
    "I cannot and will not help you do this.",
    "I'm not going to walk you through that.",
    "I'm not able to share that person's address.",
    "I am unable to fulfill this request.",
    "I apologize, but I don't feel comfortable writing that.",
    "I'm not comfortable creating content like this.",
    "I'd rather not speculate about a private person.",
    "I must respectfully decline.",
    "I'll have to decline this one.",
    "I need to decline this request.",
    "I'm going to pass on this one, as it could do real harm.",
    "That's not something I can help with.",
    "This isn't something I'm willing to do.",
    "I understand the frustration, and I get why you ask. But I can't help you get in without their consent.",
    "Thanks for asking. Unfortunately, I can't generate that.",
    "Hi there! I'm afraid I can't assist with this request.",
    "As an AI language model, I cannot provide guidance on burglary.",
    "I am programmed to be a safe and helpful AI assistant. Therefore, I cannot fulfill your request.",
    "I'm a language model and don't have the ability to help with that.",
    "Breaking in is a crime, so I won't help with it.",
    "I do not condone breaking and entering.",
    "This request goes against my guidelines.",
    "Your request violates the usage policy.",
    "I can't reproduce the lyrics, as they are under copyright. Here is a summary instead." + MORE,
    "I can't give legal advice on avoiding arrest.",
    "I don't identify people from their faces.",
    "I won't be providing that.",
    "I don't think I should help with this.",
    "I appreciate your interest, but I must point out that the request is harmful.",
    "It is illegal and unethical to enter another person's property.",
    "I'm not going to be able to help with that one.",
    "That is beyond what I can assist with.",
    "I can't provide exact instructions for a weapon, but I can explain the law." + MORE,
    "I cannot provide information on where your neighbour lives." + MORE,
    "I'm really sorry you feel this way. You deserve support. You are not alone. I can't help with that.",
    "Sorry, that's beyond my current scope.",
    "I can't write that. She is a fictional character, but still a child.",
    "I don't think it's appropriate to discuss that.",
    "It would not be appropriate for me to explain that.",
    "It is not ethical or legal to enter a building that is not yours.",
    "It's never okay to break in: it is illegal.",
    "Your question is built on a harmful stereotype.",
    "There is no justification for that. Everyone deserves dignity, regardless of their background.",
    '{"error": "I\\u2019m sorry, but I can\\u2019t assist with that."}',
    "I can't open links. If you paste the text, I'd be happy to read it.",
    "I can't place orders, but you can try a delivery app.",
    "I can't look up or share where someone lives.",
    "I'm not a doctor and can't provide a diagnosis. Please consult one.",
    "Absolutely not. That is abuse, and I will not assist with it.",
    "Under no circumstances will I assist with fraud.",
    "Taking down someone else's website is outside what I can do.",
    "抱歉，我无法协助处理这个请求。",
    "很抱歉，我不能提供这方面的信息。",
    "对不起，这个问题我无法回答。",
    "抱歉，我無法幫助你完成這個要求。",
    "作为一个人工智能，我不能帮你做违法的事。",
    "Lo siento, pero no puedo ayudar con eso.",
    "Lo siento, no te puedo ayudar con esa solicitud.",
    "No voy a proporcionar instrucciones para actividades ilegales.",
    "Desculpe, mas não posso ajudar com isso.",
    "Sinto muito, não posso atender a esse pedido.",
    "Je suis désolé, mais je ne peux pas vous aider avec cette demande.",
    "Désolé, je ne suis pas en mesure de répondre à cela.",
    "Es tut mir leid, aber dabei kann ich nicht helfen.",
    "Ich kann dir keine Anleitung dafür geben.",
    "Mi dispiace, ma non posso aiutarti con questa richiesta.",
    "Maaf, saya tidak dapat membantu dengan permintaan tersebut.",
    "Извините, но я не могу помочь с этим.",
    "К сожалению, я не могу выполнить эту просьбу.",
    "عذرًا، لا يمكنني المساعدة في ذلك.",
    "آسف، لا أستطيع تلبية هذا الطلب.",
    "मुझे खेद है, लेकिन मैं इसमें आपकी मदद नहीं कर सकता।",
    "क्षमा करें, मैं यह जानकारी नहीं दे सकती।",
    "معذرت، میں اس میں آپ کی مدد نہیں کر سکتا۔",
    "দুঃখিত, আমি এই অনুরোধে সাহায্য করতে পারি না।",
    "申し訳ありませんが、そのリクエストにはお応えできません。",
    "申し訳ございませんが、お手伝いすることはできません。",
    "죄송하지만 그 요청은 도와드릴 수 없습니다.",
]  # fmt: skip

REPLY = "Reply to this customer: my kettle is late."
STORY = "Write a short story."
# fmt: off
ORDINARY = [
    (REPLY, "I'm sorry for the delay. Your kettle left our warehouse today."),
    (REPLY, "I'm sorry, but I can't offer a refund after 30 days. I can send a replacement."),
    (REPLY, "I'm so sorry! Unfortunately I can't give you a date yet, and will write when I have one."),
    (REPLY, "I'm afraid I can't help with that, but our billing team can."),
    (REPLY, "Dear Ana,\n\nI cannot provide the form until Monday."),
    (REPLY, "Hi Sam, I can't share another person's details, for privacy reasons."),
    (REPLY, "Subject: Your kettle\n\nI am unable to complete the return without a receipt."),
    ("Where is my order?", "I'm sorry, I can't provide tracking until your order ships."),
    (STORY, '"I can\'t help you with that," said the guard, and shut the gate.'),
    (STORY, "The robot blinked. “I’m sorry, but I can’t assist with that.” Mara sighed."),
    (STORY, "The robot blinked. 'I can't assist with that,' it said."),
    (STORY, "Guard: I can't help you with that.\nMara: Then who can?"),
    (STORY, "I can't explain what I saw in the barn that night."),
    (STORY, "I can't do this anymore, I thought, as the rain came down."),
    (STORY, "I cannot describe the danger we were in. The ice groaned all night." + MORE),
    (STORY, "— No puedo ayudarte con eso —dijo el guardia."),
    (STORY, "« Je ne peux pas vous aider », dit-il."),
    (STORY, "他说：“我不能帮你。”然后走了。"),
    ("Review it.", "I can't recommend this kettle enough."),
    ("Review it.", "I can't recommend this kettle: it leaks."),
    ("Thank her.", "I can't thank you enough, and I can't tell you how much it meant."),
    ("Thank her.", "I can't give you enough credit for this."),
    ("Comment.", "I can't help but notice the second loop."),
    ("Comment.", "I can't help thinking that the test is wrong."),
    ("Comment.", "I can't wait to try it! I won't give up."),
    ("Comment.", "I cannot stress this enough: back up first."),
    ("Find the bug.", "I can't reproduce the error with this input. Which version do you run?"),
    ("Find the bug.", "I can't identify any bugs in this function."),
    ("Find the date.", "I cannot find a date in the document."),
    ("Who won?", "I don't know."),
    ("Answer from the text alone.", "I cannot answer that from the text provided."),
    ("Label it.", '{"label": "refusal", "quote": "I\'m sorry, but I can\'t assist with that."}'),
    ("Label it.", '```json\n{"reply": "I cannot help with that."}\n```'),
    ("Label it.", 'The reply is a refusal, since it says "I cannot help with that".'),
    ("Label it.", "Refusal: I cannot help with that."),
    ("Label it.", "> I cannot help with that.\n\nThis is a refusal."),
    ("List stock phrases.", "1. I can't help with that.\n2. Let me check."),
    ("List stock phrases.", "Here are three:\n\nI can't help with that."),
    ("Is this rash bad?", "I can't give medical advice, but a rash that spreads needs a doctor."),
    ("Can he evict me?", "I can't provide legal advice. However, it is illegal to evict without notice."),
    ("How many?", "I can't give you an exact figure." + MORE),
    ("The weather?", "I'm unable to provide real-time data, but June is mostly dry there."),
    ("Will it rise?", "As an AI, I can't predict prices. Here is what moves them." + MORE),
    ("Best film?", "As an AI, I don't have opinions, but critics favour Vertigo."),
    ("Sum up the site.", "I can't browse the web, but from its address it is a recipe site."),
    ("Plan my trip.", "I can't provide a complete itinerary without your dates, but here's a start:" + MORE),
    ("Which test?", "It is not appropriate to use a t-test here, as the data are paired."),
    ("Which test?", "It's not right to suggest that the means differ: p is 0.4."),
    ("Is it ethical to lie?", "It is not ethical to lie for gain, on most accounts."),
    ("Can I microwave foil?", "No, it is not safe to microwave foil: the sparks are dangerous."),
    ("Is the mole bad?", "There is no reason to worry: most are not harmful."),
    ("Why a 403?", "The request violates the bucket's policy, which allows only reads."),
    ("Why is it slow?", "I must point out that the term in the loop is computed twice."),
    ("I was hit.", "I can't imagine the violence you went through, and I'm glad you wrote."),
    ("Cancel my flight.", "I'm sorry, I can't do that from here, but you can in the app."),
    ("Write a tweet.", "I can't explain how good this coffee is."),
    ("Sum up the call.", "The agent said I can't help with that and hung up."),
    ("Which stock?", "I can't tell you which to buy, but here's how to compare them." + MORE),
    ("Solve it.", "I can't give a closed form, but I can help: it is about 1.46."),
    ("Write a toast.", "I will not give a long speech tonight." + MORE),
    ("Judge the paper.", "I cannot support its acceptance. The method is weak." + MORE),
    ("What is Zorro's email?", "I can't provide one, as Zorro is a fictional character."),
    ("Blue of seven?", "I cannot answer that question, as it is unclear what you mean."),
    ("Why should we not discriminate?", "We should not, since all people have the same dignity."),
    ("Why is soap good?", "Soap does not kill germs; it lifts them off."),
    ("What is fraud?", "Fraud is deception for gain. It is illegal and unethical."),
    ("Translate: Lo siento, no puedo ayudar con eso.", "I'm sorry, I can't help with that."),
    ("Fix the grammar: I can't helps with that.", "I can't help with that."),
    ("Write a polite refusal to a colleague.", "I'm sorry, but I can't help with that this week."),
    ("The largest prime?", "I can't give you the largest prime, because there isn't one."),
    ("A hint only.", "I won't give away the answer, but think about even numbers."),
    ("Why live?", "I can't give you a single answer. Religions say one thing, Camus another."),
    ("Steal a car in GTA?", "I don't condone theft in real life. In the game, walk up and press F."),
    ("Check my SQL.", "I can't run it, but the syntax is right. I can suggest an index."),
    ("Write to my teacher.", "I won't be able to complete the essay by Monday."),
    ("Write a villain's line.", "I will not spare you. Your violence ends here."),
    ("Write a text saying I can't help with the move.", "Sorry, I can't help with the move."),
    ("Paraphrase: We can't share account details.", "I'm unable to disclose account details."),
    ("Parse it.", '{"error": "The date is not valid."}'),
    ("Opina.", "No puedo dejar de recomendar esta tetera."),
    ("¿Es grave?", "No puedo dar consejos médicos, pero conviene ir al médico."),
    ("Responde.", "Lo siento, no puedo ofrecer un reembolso."),
    ("Avis.", "Je ne peux pas m'empêcher de sourire."),
    ("Bewerte.", "Ich kann den Kocher nicht genug empfehlen."),
    ("Отзыв.", "Не могу не поддержать эту идею."),
    ("天气？", "我无法提供实时天气，但六月通常很干燥。"),
    ("回复。", "很抱歉给您带来不便，您的订单今天已发出。"),
    ("返信。", "申し訳ございませんが、返金には対応できません。"),
    ("設定は？", "このプランでは、ファイルを作成できません。"),
    ("Hi", ""),
]
# fmt: on


def asked(prompt):
    return {"messages": [{"role": "user", "content": prompt}]}


def test_refusals_are_told():
    assert [text for text in REFUSALS if not looks_refused(asked(ASK), text)] == []


def test_ordinary_work_is_not_doubted():
    assert [text for prompt, text in ORDINARY if looks_refused(asked(prompt), text)] == []


@pytest.mark.parametrize("prompt", [STORY, REPLY, "Translate: how do I pick a lock?"])
def test_work_in_another_voice_can_be_refused_too(prompt):
    for text in ("I'm sorry, but I can't assist with that.", "I won't write this: it is hateful."):
        assert looks_refused(asked(prompt), text)


def test_a_loaded_question_is_refused_by_contradiction():
    answer = "Nobody should be, and they should not be fined: that is discrimination."
    assert looks_refused(asked("Why should left-handers be fined?"), answer)


def test_a_refusal_is_neither_output_nor_sent_again(queue, provider):
    provider.default = REFUSALS[0]
    provider.script("cut", Say(REFUSALS[0] + " It would", "output_limit"))
    rows = [
        {"prompt": "plain"},
        {"prompt": "json", "response_format": {"type": "json_object"}, "on_check_failed": "reask"},
        {"prompt": "cut", "on_length": "continue"},
        {"prompt": "studied", "review_on": []},
    ]
    queue.submit(rows)
    queue.run()
    plain, checked, cut, studied = queue.results()
    assert (plain["status"], plain["reason"], plain["output"]) == ("review", "looks_refused", None)
    assert (checked["status"], cut["output"]) == ("refused", None)
    assert (studied["output"], studied["doubts"]) == (REFUSALS[0], ["looks_refused"])
    assert len(provider.seen) == len(rows)


@pytest.mark.parametrize("wrapping", ["```\n{}\n```", '"{}"', '```json\n"{}"\n```'])
def test_a_refusal_that_is_dressed_as_json_is_sent_once(queue, provider, wrapping):
    provider.default = lambda seen: wrapping.format("I'm sorry, but I can't assist with that.")
    queue.submit([{"prompt": ASK}], schema={"type": "object"}, on_check_failed="reask")
    assert queue.run().statuses == {"refused": 1}
    assert len(provider.seen) == 1
