from batchrunner.answer.pieces import LongText as LongText
